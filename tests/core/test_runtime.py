from ekbaar.core.runtime import MAX_SHARDS, Runtime, shard_of


def test_an_id_names_its_shard_and_sorts_by_age_among_those_of_every_shard():
    runtime = Runtime()
    shards = [*range(MAX_SHARDS), 0, 5, 5, 5]
    ids = [runtime.new_id("pmt", shard) for shard in shards]
    assert [shard_of(each) for each in ids] == shards
    assert [shard_of(each[:16] + "f" * 16) for each in ids] == shards  # as a refund's id is marked
    assert {len(each) for each in ids} == {32}
    assert ids[:MAX_SHARDS] == sorted(ids[:MAX_SHARDS])
    assert ids[-3:] == sorted(ids[-3:])
    assert {shard_of(runtime.new_id("pmt")) for _ in range(2000)} == {0}
