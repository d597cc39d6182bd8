"""The indexes of prepared claims say what a walk through all of a GPU's holds would."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from core.model.checkpoint import ClaimCheckpoint, DeviceHold, MpsDaemonConfig, MpsLimits, SettingChange
from core.model.claim import ObjectRef
from core.model.gpu import TimeSlice
from core.node.prepared_claims import PreparedClaims

HOLDS = st.builds(
    DeviceHold,
    device=st.sampled_from(["gpu-0", "gpu-0-mig"]),
    uuid=st.sampled_from(["A", "B"]),
    admin_access=st.booleans(),
    changes=st.sampled_from([(), (SettingChange(TimeSlice.LONG, TimeSlice.DEFAULT),)]),
    released=st.booleans(),
    shared=st.booleans(),
    mps=st.sampled_from([None, MpsDaemonConfig("daemon")]),
    own_limits=st.sampled_from([MpsLimits(), MpsLimits(10), MpsLimits(20)]),
    allocated=st.sampled_from([None, "gpu-0-replica-1"]),
    shares=st.sampled_from([None, 3]),
)
RECORDS = st.builds(
    ClaimCheckpoint,
    st.sampled_from([ObjectRef("ns", uid, uid) for uid in "abc"]),
    st.lists(HOLDS, max_size=3).map(tuple),
)


class NoCheckpointStore:
    def write(self, record): ...

    def delete(self, uid): ...


def likenesses(holds):
    return {
        (record, hold)
        if hold.released
        else (replace(hold, allocated=None, shares=None, own_limits=MpsLimits()), hold.is_limited)
        for record, hold in holds
    }


@settings(max_examples=50)
@given(st.lists(RECORDS, max_size=8))
def test_the_distinct_holds_and_the_shares_follow_every_change(records):
    prepared_claims = PreparedClaims(NoCheckpointStore())
    for record in records:
        prepared_claims.note(record)
        every, distinct = prepared_claims.holds_on("A"), prepared_claims.distinct_holds_on("A")
        assert set(distinct) <= set(every)
        assert likenesses(distinct) == likenesses(every)
        assert len(distinct) == len(likenesses(every))
        shares = (it.shares or 1 for _, it in every if it.is_dra_share and it.device == "gpu-0")
        assert prepared_claims.shares_held("A", "gpu-0") == sum(shares)
