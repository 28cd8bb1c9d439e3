"""Label selectors mean to lastcall what they mean to the API server."""

from hypothesis import given
from hypothesis import strategies as st

from lastcall.label_selectors import parse_selector

KEYS = st.sampled_from(["app", "tier", "example.com/in", "notinuse"])
VALUES = st.sampled_from(["a", "b", "in", "v1.2_x"])
REQUIREMENT = st.one_of(
    st.builds("{}{}".format, st.sampled_from(["", "!"]), KEYS),
    st.builds("{}{}{}".format, KEYS, st.sampled_from(["=", "==", " != ", " = "]), VALUES),
    st.builds(
        "{} {} ({})".format,
        KEYS,
        st.sampled_from(["in", "notin"]),
        st.lists(VALUES, min_size=1, max_size=3).map(", ".join),
    ),
)


def test_selectors_pick_what_the_api_server_picks(cluster):
    labelled = [{}, {"app": "a"}, {"app": "b", "tier": "in"}, {"example.com/in": "a", "tier": ""}]
    labelled += [{"notinuse": "v1.2_x", "app": "in"}]
    path = f"/api/v1/namespaces/{cluster.apps.namespace}/configmaps"
    for number, labels in enumerate(labelled):
        cluster.admin.request("POST", path, {"metadata": {"name": str(number), "labels": labels}})

    @given(st.lists(REQUIREMENT, min_size=1, max_size=3).map(",".join))
    def agree(text):
        theirs = [
            int(config_map["metadata"]["name"])
            for config_map in cluster.admin.items(path, labelSelector=text)
        ]
        selector = parse_selector(text)
        assert [
            number for number, labels in enumerate(labelled) if selector.matches(labels)
        ] == theirs

    agree()
