from hypothesis import given
from hypothesis import strategies as st

from edge.gallery.directory import Directory, Listing

IDS = st.sampled_from("12345")
LISTINGS = st.none() | st.builds(Listing, st.sampled_from(["Ada", "ada", "Bob", "Éve"]))


@given(st.lists(st.dictionaries(IDS, LISTINGS)))
def test_a_directory_that_follows_changes_equals_one_read_afresh(rounds):
    following, everybody = Directory(), {}
    for revision, changes in enumerate(rounds, 1):
        everybody |= changes
        following.update(changes.items(), revision)
        (fresh := Directory()).update(everybody.items(), revision)
        assert following.search("", None) == fresh.search("", None)
        assert len(following.search("", None)) == sum(listing is not None for listing in everybody.values())
