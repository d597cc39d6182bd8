"""Reads the results of `gpudra plan`."""

import shlex


def best(result):
    assert result.status == 0, result.err or result.out
    return result.json["options"][0]


def reasons(result):
    assert result.status == 1
    return {it["name"]: {why["nodeType"]: why for why in it["reasons"]} for it in result.json["unplaceable"]}


def simulate(gpudra, command):
    return gpudra(*shlex.split(command)[1:]).status
