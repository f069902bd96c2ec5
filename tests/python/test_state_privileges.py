"""Grants on prefixes of session state, by Redis, by Lua and by SQL."""

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from server import PATIENCE_S, error_of, query, wait_until


@pytest.fixture
def theirs(sql, state, user):
    """A client that may write `own:`, read `shared:`, and do nothing with `secret`."""
    sql(f"GRANT WRITE ON STATE 'own:' TO {user.name}")
    sql(f"GRANT READ ON STATE 'shared:' TO {user.name}")
    state.mset({"own:a": 1, "shared:a": 2, "secret": 3})
    state.sadd("secret:set", "x")
    with user.redis(retry=Retry(NoBackoff(), 0), single_connection_client=True) as client:
        yield client


DENIED = """
GET secret; GET secret:missing; EXISTS secret; TYPE secret; TTL secret; LLEN secret; MGET own:a secret; DEL secret
SET secret 1; SET new 1; MSET own:b 1 secret 1; SET shared:a 1; INCR shared:a; GETDEL shared:a; EXPIRE shared:a 1
RENAME own:a new; RENAME shared:a own:b; COPY secret own:b; MOVE shared:a 1; SUNIONSTORE own:b secret:set
BLPOP own:list secret:list 0; XREAD BLOCK 0 STREAMS secret:topic $; QPUSH secret:queue 1 x; WATCH secret
DBSIZE; RANDOMKEY; FLUSHDB; FLUSHALL; SCRIPT FLUSH; PUBLISH secret x; PUBLISH shared:a x; SUBSCRIBE own:a secret
PSUBSCRIBE *; PSUBSCRIBE own?*; PUBSUB NUMSUB secret
"""


def test_commands_stay_within_the_prefixes(state, theirs):
    for command in DENIED.strip().replace("\n", "; ").split("; "):
        with pytest.raises(redis.exceptions.NoPermissionError):
            print(command, theirs.execute_command(*command.split()))
    assert sorted(state.keys()) == ["own:a", "secret", "secret:set", "shared:a"]
    assert state.mget("own:a", "shared:a", "secret") == ["1", "2", "3"] and state.ttl("shared:a") == -1
    assert theirs.copy("shared:a", "own:b") and theirs.incr("own:b") == 3
    assert sorted(theirs.keys()) == sorted(theirs.scan_iter(count=1)) == ["own:a", "own:b", "shared:a"]
    assert "db0" in state.info() and "db0" not in theirs.info()


def test_a_reader_may_find_that_a_key_has_expired(state, theirs):
    state.pexpire("shared:a", 1)
    wait_until(lambda: theirs.get("shared:a") is None)


def test_a_script_or_transaction_that_goes_beyond_them_changes_nothing(state, theirs):
    with pytest.raises(redis.ResponseError, match="no privilege"):
        theirs.eval("redis.call('SET', 'own:b', 1) return redis.call('GET', 'sec' .. 'ret')", 0)
    assert theirs.eval("return redis.pcall('GETDEL', 'secret').err", 0).startswith("NOPERM")
    with pytest.raises(redis.exceptions.NoPermissionError):
        theirs.pipeline().set("own:b", 1).get("secret").execute()
    assert state.mget("own:b", "secret") == [None, "3"]
    assert theirs.eval("return redis.call('INCRBY', 'own:a', redis.call('GET', 'shared:a'))", 0) == 3


def test_a_user_without_a_prefix_runs_no_script(user):
    with pytest.raises(redis.exceptions.NoPermissionError):
        user.redis().eval("return 1", 0)


def test_sql_sees_the_same_keys(sql, database, user, theirs):
    sql(f"GRANT ALL ON {database}.* TO {user.name}")
    with user.connect(database=database) as connection:
        assert query(connection, "SELECT `key` FROM state.keys ORDER BY 1") == [("own:a",), ("shared:a",)]
        assert query(connection, "SELECT value FROM state.strings WHERE `key` = 'secret'") == []
        script = "CALL state_eval('return redis.call(\"GET\", KEYS[1])', 1, '{}')"
        assert query(connection, script.format("shared:a")) == [("2",)]
        assert error_of(connection, script.format("secret")) == 1227

        create = "CREATE TABLE {} (id INT PRIMARY KEY, n INT) ENGINE=STATE PROPERTIES('key_prefix'='{}')"
        for prefix in ["secret", "shared:", "own"]:
            assert error_of(connection, create.format("mine", prefix)) == 1227
        query(connection, create.format("mine", "own:row:"))
        # A table that root has made is used by its grants, and cannot be copied to another name.
        sql(create.format("given", "secret:row:"))
        query(connection, "INSERT INTO given VALUES (1, 2)")
        assert error_of(connection, "CREATE TABLE copy LIKE given") == 1227
        sql(f"REVOKE SELECT ON {database}.* FROM {user.name}")
        assert error_of(connection, "SELECT * FROM given") == 1142


def test_a_revoke_reaches_open_connections(sql, state, user, theirs):
    subscriber = user.redis(retry=Retry(NoBackoff(), 0)).pubsub()
    subscriber.psubscribe("shared:*")
    assert subscriber.get_message(timeout=PATIENCE_S)["type"] == "psubscribe"
    waiter = user.redis().connection_pool.get_connection()
    waiter.send_command("XREAD", "BLOCK", "0", "STREAMS", "shared:topic", "0")
    wait_until(lambda: state.info()["total_blocking_keys"] == 1)
    assert theirs.get("shared:a") == "2"

    sql(f"REVOKE READ ON STATE 'shared:' FROM {user.name}")
    state.publish("shared:news", "x")
    state.xadd("shared:topic", {"n": 1})
    with pytest.raises(redis.ConnectionError):
        subscriber.get_message(timeout=PATIENCE_S)
    for read in [waiter.read_response, lambda: theirs.get("shared:a")]:
        with pytest.raises(redis.exceptions.NoPermissionError):
            read()
    sql(f"DROP USER {user.name}")
    with pytest.raises(redis.ConnectionError):
        theirs.get("own:a")
