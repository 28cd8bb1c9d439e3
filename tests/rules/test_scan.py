from hypothesis import given
from hypothesis import strategies as st

from lastcall.compat import scan
from lastcall.drain.record import Scan


@given(st.integers(1, 12), st.data())
def test_a_scan_is_done_only_when_every_balancer_was_read(count, data):
    ids = [f"group-{number:02}" for number in range(count)]
    progress, ever_read = Scan(), set()
    for _ in range(count):
        # Another drain's readings, in any place, and one of its own.
        read = data.draw(st.sets(st.sampled_from(ids))) | set(scan.remaining(progress, ids)[:1])
        ever_read |= read
        scan.advance(progress, ids, read)
        assert not progress.done or ever_read == set(ids)
    assert progress.done


def test_a_new_drain_joins_the_search_where_it_is():
    progress = Scan()
    scan.advance(progress, list("abcde"), {"c", "d"})
    assert scan.remaining(progress, list("abcde")) == ["e", "a", "b"]
