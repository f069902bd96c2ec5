//! Time and waiting: expiry, blocked readers, leases and subscribers.

use super::*;
use crate::{Blob, Reply, keyspace::Db, store::Step};

#[tokio::test]
async fn keys_expire_on_every_member_without_being_read() {
    let (world, members) = three().await;
    let mut client = members[1].client();
    client.expect("XADD topic 1-1 f v => 1-1\n PEXPIRE topic 500 => 1\n SET kept 1 EX 9 => OK").await;
    world.pass(499);
    client.expect("PTTL topic => 1\n WATCH topic => OK").await;
    world.pass(1);
    for member in &members {
        until(async || member.client().ask("INFO keyspace").await.contains("keys=1,")).await;
    }
    client.expect("MULTI => OK\n EXEC => nil").await;
    world.pass(9000);
    client.expect("GET kept => nil\n DBSIZE => 0").await;
}

#[tokio::test]
async fn a_member_whose_clock_is_ahead_expires_nothing() {
    let (world, members) = three().await;
    let [leader, follower, _] = roles(&members).await;
    members[leader].client().expect("SET key value EX 60 => OK").await;
    members[follower].store.group().shutdown().await;
    let (node, disk) = (members[follower].node.0, members[follower].disk.reboot(Loss::Nothing));
    let ahead = world.start_with(node, disk, |options| options.clock = Arc::new(|| 9_000_000)).await.unwrap();
    let reply = ahead.client().ask("GET key").await;
    assert!(reply == "value" || ahead.store.group().leads(), "{reply}");
}

#[tokio::test]
async fn each_item_goes_to_one_reader_and_a_reader_that_left_takes_none() {
    let (_, members) = three().await;
    let mut writer = members[0].client();
    writer.expect("XGROUP CREATE topic g $ MKSTREAM => OK").await;
    for (wait, push, taken) in [
        ("BLPOP list other 0", "RPUSH list N", "[list, N]"),
        ("BLMOVE from to LEFT LEFT 0", "RPUSH from N", "N"),
        ("BZPOPMIN zset 0", "ZADD zset 1 N", "[zset, N, 1]"),
        ("XREADGROUP GROUP g c COUNT 1 BLOCK 0 STREAMS topic >", "XADD topic N f v", "[[topic, [[N-0, [f, v]]]]]"),
        ("QPOP queue BLOCK 0", "QPUSH queue 5 N", "5, N]"),
    ] {
        let mut leaver = members[1].client();
        leaver.send(wait).await;
        members[1].has_waiters_on(if wait.contains("other") { 2 } else { 1 }).await;
        drop(leaver);
        members[1].has_waiters_on(0).await;

        let mut readers: Vec<_> = (0..6).map(|reader| members[reader % 3].client()).collect();
        for reader in &mut readers {
            reader.send(wait).await;
        }
        let numbered = |text: &str, n: usize| text.replace(" N", &format!(" {n}")).replace("[N", &format!("[{n}"));
        writer.ask("MULTI").await;
        for n in 1..=6 {
            writer.ask(&numbered(push, n)).await;
        }
        writer.ask("EXEC").await;
        let replies = futures::future::join_all(readers.iter_mut().map(Client::reply)).await;
        for expected in (1..=6).map(|n| taken.replace('N', &n.to_string())) {
            assert_eq!(replies.iter().filter(|reply| reply.ends_with(&expected)).count(), 1, "{replies:?}");
        }
    }
}

#[tokio::test]
async fn a_long_poll_resumes_from_where_it_began_and_keeps_its_pipeline_in_order() {
    let (_, member) = alone(|_| {}).await;
    let (mut reader, mut writer) = (member.client(), member.client());
    writer.expect("XADD topic 1-0 n old => 1-0\n XREAD BLOCK 5 STREAMS topic $ => nil\n BRPOP none 0.005 => nil").await;
    reader.send("ECHO before\r\nXREAD BLOCK 0 STREAMS topic $\r\nXLEN topic").await;
    assert_eq!(reader.reply().await, "before");
    member.has_waiters_on(1).await;
    assert!(writer.eval("redis.call('XADD', 'topic', '2-0', 'n', 'undone') error('no')").await.starts_with("-ERR"));
    writer.expect("XADD topic 3-0 n new => 3-0").await;
    assert_eq!([reader.reply().await, reader.reply().await], ["[[topic, [[3-0, [n, new]]]]]", "2"]);
}

#[tokio::test]
async fn a_blocked_reader_needs_no_quorum_unless_its_member_is_behind_what_it_saw() {
    let (world, members) = three().await;
    let [leader, follower, _] = roles(&members).await;
    let (mut writer, store) = (members[leader].client(), &members[follower].store);
    members[follower].client().expect("XADD topic 1-0 n old => 1-0\n XLEN topic => 1").await;
    let steps = [Step::Command(["XREAD", "BLOCK", "0", "STREAMS", "topic", "0"].map(Blob::new).into())];
    let seen = store.machine.current().version;
    world.isolated.lock().insert(members[follower].node);
    let replies = store.run_again(Db(0), &steps, &crate::Permit::ALL, seen).now_or_never().expect("it waited").unwrap();
    assert!(matches!(replies[..], [Reply::Keyed(_)]), "{replies:?}");

    writer.expect("DEL topic => 1").await;
    let mut behind = Box::pin(store.run_again(Db(0), &steps, &crate::Permit::ALL, seen + 1));
    assert!((&mut behind).now_or_never().is_none(), "it read a deleted entry");
    world.isolated.lock().clear();
    assert!(matches!(&behind.await.unwrap()[..], [Reply::Wait(wait)] if wait.version == seen + 1));
}

#[tokio::test]
async fn live_jobs_overtake_and_a_lapsed_lease_is_delivered_again() {
    let (world, member) = alone(|_| {}).await;
    let (mut worker, mut other) = (member.client(), member.client());
    let script =
        "QPUSH q 1 batch => 1\n QPUSH q 10 chat => 2\n QPUSH q 10 later => 3\n QPUSH q 11 x => -ERR priority...
        QPOP q LEASE 100 => [2, 10, chat]\n QPOP q => [3, 10, later]\n QPOP q LEASE 200 => [1, 1, batch]
        QPOP q => nil\n QACK q 3 => 1\n QACK q 3 => 0\n QLEN q => 2\n TYPE q => queue\n QPOP q LEASE 0 => -ERR...";
    worker.expect(script).await;
    other.send("QPOP q BLOCK 0").await;
    member.has_waiters_on(1).await;
    world.pass(100);
    assert_eq!(other.reply().await, "[2, 10, chat]");
    other.expect("QACK q 2 => 1\n QPOP q => nil\n QACK q 1 => 1\n EXISTS q => 0").await;
    assert!(other.ask("QPUSH q 1 again").await.parse::<u64>().unwrap() > 3, "an id was reused");
}

#[tokio::test]
async fn subscribers_on_any_member_get_only_committed_messages_in_order() {
    let (_, members) = three().await;
    let [leader, follower, other] = roles(&members).await;
    let (mut listener, mut near, mut far) =
        (members[follower].client(), members[follower].client(), members[other].client());
    let script = "SUBSCRIBE news => [subscribe, news, 1]\n PSUBSCRIBE n[a-e]* => [psubscribe, n[a-e]*, 2]
        PING => [pong, ]\n GET a => -ERR Can't execute 'get'...";
    listener.expect(script).await;
    assert!(
        members[leader].client().eval("redis.call('PUBLISH', 'news', 'undone') error('no')").await.starts_with('-')
    );
    near.expect("PUBLISH news one => 2\n PUBSUB NUMSUB news => [news, 1]").await;
    far.expect("MULTI => OK\n PUBLISH nap two => QUEUED\n EXEC => [0]").await;
    for expected in ["[message, news, one]", "[pmessage, n[a-e]*, news, one]", "[pmessage, n[a-e]*, nap, two]"] {
        assert_eq!(listener.reply().await, expected);
    }
    listener.expect("UNSUBSCRIBE => [unsubscribe, news, 1]\n RESET => RESET\n GET a => nil").await;
    near.expect("PUBSUB NUMPAT => 0").await;
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_is_dropped_and_no_other() {
    let (_, member) = alone(|_| {}).await;
    let (mut slow, mut quick, mut writer) = (member.client(), member.client(), member.client());
    slow.ask("SUBSCRIBE news").await;
    quick.ask("SUBSCRIBE news").await;
    let message = "x".repeat(1 << 20);
    for _ in 0..40 {
        writer.call(&["PUBLISH", "news", &message]).await;
        assert_eq!(quick.reply().await, format!("[message, news, {message}]"));
    }
    writer.expect("PUBSUB NUMSUB news => [news, 1]").await;
    assert!(slow.reply().await.ends_with("closed]"));
}
