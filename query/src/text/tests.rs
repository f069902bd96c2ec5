use super::*;

#[test]
fn semicolons_in_quotes_and_comments_do_not_split() {
    let script = "SELECT ';', \"a\\\";\", `b;``` /* ; */; ; -- c;\nSELECT 2 # ;\n;";
    assert_eq!(split_statements(script), ["SELECT ';', \"a\\\";\", `b;``` /* ; */", "-- c;\nSELECT 2 # ;"]);
    assert_eq!(split_statements(" /* only a comment */ "), [""; 0]);
    assert!(is_terminated("SELECT 'a\\\\'; -- done"));
    assert!(!is_terminated("SELECT 'a\\';"));
}

#[test]
fn only_literals_that_must_be_vectors_become_strings() {
    for (sql, cleaned) in [
        ("SELECT l2_distance(v, [1,-2e-3]), [1,2]", "SELECT l2_distance(v, '[1,-2e-3]'), [1,2]"),
        ("SELECT l2_distance(v, [1-2, 3])", "SELECT l2_distance(v, [1-2, 3])"),
        ("SELECT l2_distance(v, f([1], 2))", "SELECT l2_distance(v, f([1], 2))"),
        ("INSERT INTO t VALUES ([1], f([2])),(v[3], [4])", "INSERT INTO t VALUES ('[1]', f([2])),(v[3], '[4]')"),
        ("/*!40101 SET a = 1 */ /* b */", "         SET a = 1"),
    ] {
        assert_eq!(clean(sql).unwrap().sql, cleaned);
    }
}

#[test]
fn deep_statements_are_refused_before_parsing() {
    let nested_chains = (0..40).fold("1".to_owned(), |inner, _| format!("({inner}{})", "+1".repeat(200)));
    for (sql, limit) in [
        (format!("SELECT {}1", "(".repeat(65)), "nest"),
        (format!("SELECT 1{}", "+1".repeat(3000)), "tokens"),
        (format!("SELECT {nested_chains}"), "tokens"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(300)), "set operations"),
        (format!("SELECT 1 FROM t{}", ", t".repeat(300)), "joins"),
    ] {
        assert!(clean(&sql).err().unwrap().message.contains(limit), "{limit}");
    }
    assert!(clean(&format!("SELECT 1 FROM t WHERE a IN (1{})", ", 2".repeat(50_000))).is_ok());
}

#[test]
fn a_shape_ignores_its_vector_and_nothing_else() {
    let key = |database, sql| Shape::of(database, sql).map(|shape| shape.key);
    let base = key("d", "SELECT a FROM t ORDER BY vector_distance(v, [1, 2]) LIMIT 3");
    assert!(base.is_some());
    assert_eq!(base, key("d", "SELECT a FROM t ORDER BY vector_distance(v, '[9]') LIMIT 3"));
    assert_ne!(base, key("e", "SELECT a FROM t ORDER BY vector_distance(v, [1, 2]) LIMIT 3"));
    assert_ne!(base, key("d", "SELECT a FROM t ORDER BY vector_distance(v, [1, 2]) LIMIT 4"));
    assert_eq!(key("d", "SELECT l2_distance(v, [1]) FROM t ORDER BY vector_distance(v, [2])"), None);
    assert_eq!(key("d", "SELECT l2_distance(v, [1]) FROM t ORDER BY vector_distance(v, ('[1]'))"), None);
}

#[test]
fn a_shape_can_ignore_its_equalities_too() {
    let key = |filter: &str, user: &str| {
        let vector = format!("(SELECT v FROM u WHERE name = {user})");
        let sql = format!("SELECT a FROM t WHERE {filter} ORDER BY vector_distance(v, {vector}) LIMIT 3");
        Shape::of("d", &sql)?.without_literals().map(|shape| (shape.key, shape.literals.len()))
    };
    let base = key("a = 1 AND b <= 5", "'x'");
    assert_eq!(base.as_ref().unwrap().1, 2);
    assert_eq!(base, key("a = 22 AND b <= 5", "'yy'"));
    assert_ne!(base, key("a = 1 AND b <= 6", "'x'"));
    assert_eq!(key("a = 1 + 1 AND b <= 5", "'x'"), None);
}

#[test]
fn parameters_stay_values() {
    let params = [Param::Text("a'\\".into()), Param::Int(-1), Param::Float(2.0), Param::Text("7".into())];
    let bound = bind("SELECT ?, '?', 1-? /* ? */ LIMIT ?,?", &params).unwrap();
    assert_eq!(bound, "SELECT  'a''\\\\' , '?', 1- -1  /* ? */ LIMIT  2 , 7 ");
    assert!(bind("SELECT ?", &[Param::Decimal("1; DROP TABLE t".into())]).is_err());
    assert!(bind("SELECT 1 LIMIT ?", &[Param::Float(1.5)]).is_err());
    assert!(bind("SELECT ?", &[]).is_err());
}

#[test]
fn select_items_keep_their_text() {
    let sql = "WITH w AS (SELECT 1) SELECT DISTINCT count(*), f(a,  b) + [1,2][1], a IS DISTINCT FROM b FROM w";
    assert_eq!(select_item_texts(sql), ["count(*)", "f(a,  b) + [1,2][1]", "a IS DISTINCT FROM b"]);
}

#[test]
fn passwords_are_not_shown() {
    assert_eq!(redact("create user 'a' identified by 'x', b IDENTIFIED BY 'y'"), "create user 'a' identified ***");
    assert_eq!(redact("/* a */ ALTER USER a IDENTIFIED BY unquoted"), "/* a */ ALTER USER a IDENTIFIED ***");
    assert_eq!(redact("SET PASSWORD FOR a = 'x'"), "SET PASSWORD ***");
    assert_eq!(redact("CREATE TABLE user (password TEXT)"), "CREATE TABLE user (password TEXT)");
}
