"""Selectors mean what they mean in Kubernetes, and fail in words that help."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.cel.selectors import CelSelectors
from core.errors import BadInput, Code, Problem
from core.model.quantity import parse_quantity
from core.model.resource_slice import Device, Version

DRIVER = "gpu.nvidia.com"
GPU = Device(
    "gpu-0",
    {
        "productName": "NVIDIA A100-SXM4-40GB",
        "index": 3,
        "migCapable": True,
        "driverVersion": Version("535.104.5"),
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    },
    {"memory": parse_quantity("40Gi")},
)
SELECTORS = CelSelectors()


def spell(expression: str) -> str:
    attributes, capacity = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
    return expression.replace("GPU", attributes).replace("MEMORY", f"{capacity}.memory")


def matches(expression: str, device: Device = GPU) -> bool:
    return SELECTORS.matches(spell(expression), DRIVER, device)


def problem_of(attempt: Callable[[], object]) -> Problem:
    with pytest.raises(BadInput) as caught:
        attempt()
    assert caught.value.problem.code == Code.BAD_SELECTOR
    return caught.value.problem


@pytest.fixture(autouse=True)
def silent(capfd: pytest.CaptureFixture[str]) -> Iterator[None]:
    yield
    assert capfd.readouterr() == ("", "")


TRUTHS = {
    "lookup": [
        f"device.driver == '{DRIVER}'",
        "GPU.migCapable",
        "GPU.index == 3 && GPU['index'] in [1, 3] && type(GPU.index) == int",
        "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:00' && !has(GPU.pcieRoot)",
        "has(GPU.index) && 'index' in GPU && !('profile' in GPU)",
        "GPU.?profile.orValue('none') == 'none' && GPU.?index.hasValue()",
        "cel.bind(a, GPU, cel.bind(b, device, a.index == b.attributes[b.driver].index))",
        "GPU.profile == 'x' || true",
        "cel.bind(unused, GPU.profile, true) && [1].existsOne(n, n == 1)",
        "[1, 3, 5].exists(n, n == GPU.index) && GPU.index == 3",
        "[1, 2].exists(n, n == 1) && cel.bind(five, 5, five == 5)",
    ],
    "unknown domain": [
        "device.attributes['other.io'].size() == 0 && !('other.io' in device.attributes)",
        "!has(device.capacity['other.io'].memory)",
        "!has(device.attributes[device.driver + '.other'].index)",
        "cel.bind(all, device.attributes, ['x', 'y'].all(domain, all[domain] == {}))",
    ],
    "quantity": [
        "MEMORY == quantity('40960Mi') && MEMORY != quantity('40G') && MEMORY in [quantity('40Gi')]",
        "MEMORY.isGreaterThan(quantity('40G')) && !MEMORY.isLessThan(MEMORY)",
        "[quantity('1Gi'), MEMORY, quantity('1Ti')].map(q, q.compareTo(MEMORY)) == [-1, 0, 1]",
        "quantity('1k').add(1).sub(quantity('500m')).add(quantity('1')).sub(2) == quantity('999.5')",
        "MEMORY.isInteger() && !quantity('500m').isInteger() && !quantity('1e19').isInteger()",
        "MEMORY.asInteger() == 42949672960 && MEMORY.asApproximateFloat() > 4000",
        "sign(quantity('-1')) == -1 && isQuantity('200k') && !isQuantity('200K')",
    ],
    "semver": [
        "GPU.driverVersion == semver('535.104.5+build') && GPU.driverVersion != '535.104.5'",
        "GPU.driverVersion.isGreaterThan(semver('535.99.0'))",
        "GPU.driverVersion.compareTo(semver('600.0.0')) == -1",
        "cel.bind(v, GPU.driverVersion, [v.major(), v.minor(), v.patch()] == [535, 104, 5])",
        "!isSemver('12.4') && !isSemver('535.104.05') && !isSemver('v1.0.0') && isSemver('v1', true)",
        "semver('v535.104.05', true) == GPU.driverVersion && !isSemver('1.2-rc', true)",
    ],
    "strings": [
        "GPU.productName.lowerAscii().matches('^.*a100.*$') && GPU.productName.split('-')[1] == 'SXM4'",
        "'%s/%d'.format([device.driver, 1]).replace('.', '-').endsWith('-com/1')",
        "GPU.productName.find('([0-9]+)(GB)') == '40GB' && GPU.productName.find('H100') == ''",
        r"'f(x)'.find('[(].\\)') == '(x)'",
        "GPU.productName.findAll('[0-9]+') == ['100', '4', '40'] && 'a1b2'.findAll('[0-9]', 1) == ['1']",
    ],
    "lists": [
        "[2, 3, 1].min() == 1 && [2, 3, 1].max() == 3 && [2, 3, 1].sum() == 6 && [].sum() == 0",
        "['a', 'b'].isSorted() && ![2, 1].isSorted()",
        "sets.contains([1, 3], [GPU.index]) && !sets.intersects([1], [2])",
        "GPU.exists(name, value, name == 'index' && value == 3)",
        "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(2) == -1",
        "[1].lastIndexOf(2) == -1 && GPU.productName.indexOf('A') == 5 && 'aba'.lastIndexOf('a') == 2",
    ],
    "list extension": [
        "GPU.index in lists.range(4) && !(GPU.index in lists.range(3)) && lists.range(0) == []",
        "lists.range(2000).exists(n, n == GPU.index) && GPU.index in lists.range(100000)",
        "lists.range(8).map(n, 'gpu-' + string(n)).exists(name, name.endsWith(string(GPU.index)))",
        "lists.range(8).exists(a, lists.range(8).exists(b, a * b == GPU.index))",
        "[2, 1].sort() == [1, 2] && ['bb', 'c'].sortBy(text, size(text)) == ['c', 'bb']",
        "[1, 2, 1].distinct() == [1, 2] && [MEMORY, quantity('40960Mi')].distinct() == [MEMORY]",
        "[[1], [], [2, 3]].flatten() == [1, 2, 3] && [[[1]], [[2]]].flatten(2) == [1, 2]",
        "[1, 2, 3].slice(1, 3).reverse() == [3, 2] && [1, 2].first().value() == 1 && ![].last().hasValue()",
    ],
    "optionals": [
        "optional.unwrap([GPU.?index, GPU.?profile]) == [3] && optional.unwrap([]) == []",
        "[GPU.?profile, GPU.?driverVersion].unwrapOpt() == [semver('535.104.5')]",
    ],
    "two variables": [
        "GPU.transformMapEntry(name, value, {name.upperAscii(): value}).INDEX == 3",
        "GPU.transformMapEntry(name, value, name == 'index', {value: name}) == {3: 'index'}",
        "GPU.transformMap(name, value, value).driverVersion.major() == 535",
        "GPU.transformMap(name, value, name == 'index', value + 1) == {'index': 4}",
        "device.capacity.transformMap(d, all, all.transformMap(k, v, v))[device.driver].memory == MEMORY",
        "['a', 'b'].transformMapEntry(i, v, {v: i}) == {'a': 0, 'b': 1} && {}.transformMap(k, v, v) == {}",
        "[1].transformMap(i, v, optional.of([v]))[0].value() == [1] && [1].transformMap(i, v, [v])[0] == [1]",
        "GPU.transformList(name, value, name).sort()[1] == 'index' && GPU.all(name, value, name != '')",
        "GPU.exists_one(name, value, value == 3) && GPU.existsOne(k, v, v == 3) && [1].exists_one(n, n == 1)",
        "size('exists_one(a, b, c)'.split('_')) == 2 && 'indexOf('.indexOf('i', 0) == 0",
    ],
}


@pytest.mark.parametrize("truth", [pytest.param(t, id=topic) for topic, ts in TRUTHS.items() for t in ts])
def test_an_expression_means_what_it_does_in_kubernetes(truth: str) -> None:
    assert matches(truth) is True
    assert matches(f"!({truth})") is False


@pytest.mark.parametrize(
    "text",
    [r"1.2.3\n", r"1.2.3-rc\n", "1.2.1\u0663", "1.2.3-1\u0663", f"1.2.{'1' * 21}", f"1.2.3-{'1' * 21}"],
)
def test_a_version_has_no_line_end_and_at_most_twenty_ascii_digits_in_a_number(text: str) -> None:
    assert matches(f"!isSemver('{text}') && !isSemver('{text}', true) && isSemver('1.2.3-{'1' * 20}')")


def test_versions_are_ordered_by_the_rules_of_semver() -> None:
    versions = ["1.0.0-2", "1.0.0-11", "1.0.0-alpha", "1.0.0-alpha.1", "1.0.0-alpha.beta", "1.0.0", "1.10.0"]
    assert all(matches(f"semver('{low}').isLessThan(semver('{high}'))") for low, high in pairwise(versions))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("true &&\n  1 +", "line 2, column 6: Syntax error"),
        ("", "line 1, column 1"),
        ("devise.driver == ''", "undeclared reference to 'devise.driver'"),
        ("device.name == 'gpu-0'", "column 7: undefined field 'name'"),
        ("device.driver", "must give a bool, not string"),
        ("MEMORY == '40Gi'", "no matching overload"),
        ("MEMORY >= quantity('1Gi')", "with isGreaterThan, isLessThan or compareTo"),
        (
            "true &&\nGPU.index in [1, 'two']",
            "line 2, column 50: the items of a list or map must all have one",
        ),
        ("device.driver.matches('(')", "column 23: invalid regular expression"),
        ("kubernetes.Quantity{} == MEMORY", "cannot build"),
        ("[2, 1].shuffle() == [1, 2]", "undeclared reference to 'shuffle'"),
        ("'a'.indexOf(1) == 0", "no matching overload for 'indexOf'"),
        ("1 in lists.range(GPU.index)", "the length of a range must be a plain number"),
        ("1 in lists.range(2000000)", "too complex"),
        ("lists.range(5000).all(n, n in lists.range(5000))", "too complex"),
        ("cel.bind(l, lists.range(100000), lists.range(100).all(n, l.sort() == l))", "too complex"),
        ("lists.range(9000).map(n, n) == []", "too complex"),
        ("lists.range(50000).distinct() == []", "too complex"),
        ("lists.range(300).map(n, lists.range(300)).flatten().distinct() == []", "too complex"),
        ("true" + " " * 10237, "10,241 bytes"),
        ("(" * 500 + "true" + ")" * 500, "recursion limit"),
        (
            "cel.bind(s, 'ab', " + "cel.bind(s, s+s+s+s+s+s+s+s+s+s, " * 12 + "s == '')" + ")" * 12,
            "too complex",
        ),
        ("device.driver" + ".replace('', 'abcdefghij')" * 12 + " == ''", "too complex"),
        ("'\ud800' == ''", "surrogates not allowed"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_what_the_api_server_would_not_store_is_refused(expression: str, words: str) -> None:
    problem = problem_of(lambda: SELECTORS.check(spell(expression)))
    assert words in problem.message
    assert problem_of(lambda: matches(expression)) == problem


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("GPU.profile == '1g.5gb'", "No such key: profile, at line 1, column 36. Check"),
        ("device.attributes['other.io'].index == 3", "No such key: index"),
        ("{'a': {'b': 1}}['c'] == {}", "No such key: c"),
        ("[1, 1].transformMapEntry(i, v, {v: i}) == {}", "uplicate key"),
        ("lists.range(65).transformMap(i, v, v) == {}", "maps of at most 64 entries"),
        ("[1].slice(0, GPU.index) == []", "annot slice"),
        ("GPU.index", "must give a bool, not int"),
        ("GPU.productName > 3", "No such overload"),
        ("MEMORY == quantity('40GB')", "'40GB' is not a quantity"),
        ("GPU.driverVersion == semver('535')", "'535' is not a semantic version"),
        ("GPU.driverVersion.isLessThan(MEMORY)", "Expected a Semver, not a Quantity"),
        ("quantity('500m').asInteger() == 0", "not a whole number"),
        ("[dyn({1: optional.of(1)})].sum() == 1", "No such overload"),
        (f"cel.bind(l, {list(range(30))}, l.all(x, l.all(y, l.all(z, true))))", "budget"),
    ],
)
def test_what_fails_on_a_device_passes_the_check_but_is_no_mere_mismatch(expression: str, words: str) -> None:
    SELECTORS.check(spell(expression))
    assert words in problem_of(lambda: matches(expression)).message


@pytest.mark.parametrize("value", [Version("12.4"), "\ud800", 2**70], ids=ascii)
def test_an_impossible_attribute_is_an_error_and_not_a_crash(value) -> None:
    assert problem_of(lambda: matches("GPU.odd == 1", Device("gpu-0", {"odd": value}))).cause


def test_includes_takes_a_list_attribute_or_a_single_value() -> None:
    lists = {"nodes": (0, 1), "names": ("a", "b"), "flags": (True,), "versions": (Version("1.0.0"),)}
    device = Device("gpu-0", {**GPU.attributes, **lists})
    assert matches("GPU.nodes.includes(1) && GPU.names.includes('b') && GPU.flags.includes(true)", device)
    assert matches("GPU.versions.includes(semver('1.0.0')) && GPU.versions.all(v, v.major() == 1)", device)
    assert matches("GPU.index.includes(3) && 1 in GPU.nodes && GPU.names.size() == 2", device)
    assert not matches("GPU.nodes.includes(2) || GPU.nodes.includes('a') || GPU.index.includes(1)", device)
    assert not matches("GPU.productName.includes('A100')", device)


@pytest.mark.parametrize(
    ("expression", "library"),
    [
        ("url(GPU.productName).getHost() == 'a'", "URL"),
        ("isURL('a')", "URL"),
        ("ip('192.0.2.1').family() == 4", "IP address"),
        ("ip.isCanonical('192.0.2.1')", "IP address"),
        ("cidr('192.0.2.0/24').containsIP(GPU.productName)", "CIDR"),
        ("!format.dns1123Label().validate('a').hasValue()", "format"),
    ],
)
def test_a_library_that_gpudra_lacks_is_named_and_not_called_a_mistake(expression: str, library: str) -> None:
    with pytest.raises(BadInput, match=f"^FeatureUnsupported: .* {library} library, which gpudra lacks"):
        SELECTORS.check(spell(expression))


def test_threads_may_share_the_selectors() -> None:
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda n: matches(f"MEMORY.isLessThan(quantity('{n}Gi'))"), range(80))
    assert list(answers) == [n > 40 for n in range(80)]


LEAVES = [
    "device",
    "device.attributes",
    "GPU",
    "GPU.driverVersion",
    "MEMORY",
    "optional.of(1)",
    "null",
    "int",
]
LEAVES += ["1", "-1", "1u", "0.5", "''", "'('", r"'\x00'", r"b'\xff'", "[]", "timestamp(0)", "duration('1s')"]
FORMS = (
    "$[$] $[?$] [$,$] {$:$} $+$ $==$ $<$ $.add($) $.compareTo($) $.findAll($,$) $.format([$]) $.sum() $.max()"
)
FORMS += " $.major() $.?x $.map(x,$) sign($) quantity($) semver($,$) string($) cel.bind(a,$,$) $.substring($)"
FORMS += " $.transformMap(k,v,$) $.transformMapEntry(k,v,$) $.includes($) $.indexOf($) [$].unwrapOpt()"


def fill(form: str, parts: list[str]) -> str:
    for part in parts:
        form = form.replace("$", f"dyn({part})", 1)
    return form


def combine(inner: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return st.builds(fill, st.sampled_from(FORMS.split()), st.lists(inner, min_size=3, max_size=3))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.recursive(st.sampled_from(LEAVES), combine, max_leaves=12) | st.text())
def test_any_expression_gives_a_bool_or_a_bad_selector(expression: str) -> None:
    try:
        outcome: bool | Code = matches(expression)
    except BadInput as error:
        outcome = error.problem.code
    assert outcome in (True, False, Code.BAD_SELECTOR)


@pytest.mark.parametrize(
    ("expression", "place"),
    [
        ("device.driver != '' &&\n  device.attributes['x.io'].gone == 1", "line 2, column 28"),
        ("cel.bind(none, 0, true &&\n1 / 0 == none)", "line 2, column 3"),
        ("size(device.driver) > 0 && sign(quantity('1K')) > 0", "line 1, column 41"),
    ],
)
def test_a_failure_on_a_device_has_a_position(expression, place):
    assert problem_of(lambda: matches(expression)).cause.endswith(f", at {place}")


@pytest.mark.parametrize("shareable", [True, False])
def test_a_selector_sees_whether_a_device_is_shareable(shareable):
    assert matches("device.allowMultipleAllocations", Device("gpu-0", shareable=shareable)) is shareable
