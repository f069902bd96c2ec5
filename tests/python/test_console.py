"""The web console in headless Chromium, and the port's defence against other sites' pages.

With HEARTH_SCREENSHOTS set to a folder, a picture of each view is left there."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from loading import request
from playwright.sync_api import expect, sync_playwright
from server import PATIENCE_S, Server, query, wait_until
from web import ENDLESS, fetch, post

MARKUP = "<img src=x onerror=alert(1)>"
DAILY = """-- Views and purchases, day by day
SELECT date(event_time) AS day, sum(kind = 'view') AS views, sum(kind = 'buy') AS purchases
FROM events
WHERE event_time >= '2024-03-01'
GROUP BY day ORDER BY day"""
SAMPLE = """
CREATE TABLE events (user_id BIGINT, event_time DATETIME NOT NULL, kind VARCHAR(8) COMMENT 'view or buy',
  embedding VECTOR(2), INDEX near (embedding) USING ANN) DUPLICATE KEY(user_id) PARTITION BY RANGE(event_time)
  (PARTITION early VALUES LESS THAN ('2024-03-10'), PARTITION late VALUES LESS THAN ('2024-04-01'))
  PROPERTIES('readiness.columns' = 'kind');
INSERT INTO events SELECT value, from_unixtime(1709251200 + floor(sqrt(value * 3000) / 3001 * 21 * 86400)),
  if(value * value % 17 < 3, 'buy', 'view'), concat('[', value % 31, ',', value % 47, ']')
  FROM generate_series(1, 3000);
BUILD VECTOR INDEX ON events;
ALTER TABLE events MODIFY PARTITION early SET ('tier' = 'cold');
CREATE TABLE users (id BIGINT PRIMARY KEY, name TEXT) PROPERTIES('readiness.critical_columns' = 'name');
INSERT INTO users VALUES (1, 'Ada'), (2, NULL);
CREATE TABLE sessions (id VARCHAR(64) PRIMARY KEY, step BIGINT) ENGINE=STATE"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("console"), password="sesame") as server:
        with server.connect() as connection:
            for statement in SAMPLE.split(";"):
                query(connection, statement)
        yield server


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


def sign_in(page, password):
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


@pytest.fixture
def page(browser, site):
    """Signed in. A script's error, a dialog or a request to anywhere else fails the test."""
    home, faults = f"http://{site.host}:{site.http_port}/", []
    with browser.new_page(viewport={"width": 1280, "height": 700}) as page:
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(home)
        sign_in(page, site.password)
        expect(page.get_by_label("Database")).to_have_value("default")
        yield page
    assert faults == []


def picture(page, name):
    if folder := os.environ.get("HEARTH_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def run(page, sql):
    page.get_by_label("SQL", exact=True).fill(sql)
    page.keyboard.press("Control+Enter")
    return page.locator("#results")


def test_the_editor_shows_rows_charts_and_errors(page):
    results = run(page, DAILY)
    expect(results.locator("tbody tr")).to_have_count(21)
    expect(results.locator("svg circle")).to_have_count(42)
    page.locator("summary", has_text="events").click()
    picture(page, "sql")
    page.get_by_role("button", name="Bar").click()
    expect(results.locator("svg rect")).to_have_count(42)
    page.emulate_media(color_scheme="dark")
    picture(page, "dark")

    expect(run(page, "SET @a = 6; SELECT @a * 7; SELECT nope; SELECT 2").get_by_role("alert")).to_contain_text("1054")
    expect(results.locator("td")).to_have_text(["42"])
    expect(run(page, "BEGIN; DELETE FROM users")).to_contain_text("rolled back")
    expect(run(page, "SELECT count(*) FROM users").locator("td")).to_have_text(["2"])
    expect(run(page, "SELECT * FROM generate_series(1, 1000000000000)")).to_contain_text("the rest is not shown")


def test_tables_and_nodes(page):
    page.get_by_role("link", name="Tables").click()
    events = page.get_by_role("row").filter(has_text="events")
    for text in ["3,000", "hot", "cold", "100% of rows", "1.00"]:
        expect(events).to_contain_text(text)
    expect(page.get_by_role("row").filter(has_text="users")).to_contain_text("0.00")
    events.get_by_role("button").click()
    expect(page.get_by_role("row").filter(has_text="early")).to_contain_text("cold")
    picture(page, "tables")
    page.get_by_role("link", name="Nodes").click()
    expect(page.get_by_text("up", exact=True)).to_have_count(2)
    picture(page, "nodes")


def test_a_query_is_killed_from_the_list_or_stopped_in_the_editor(page, site):
    with site.connect() as victim, site.connect() as watcher, ThreadPoolExecutor() as threads:
        run(page, ENDLESS)
        wait_until(lambda: (1, ENDLESS) in [(min(row[5], 1), row[7]) for row in query(watcher, "SHOW PROCESSLIST")])
        page.get_by_role("button", name="Stop").click()
        wait_until(lambda: ENDLESS not in [row[7] for row in query(watcher, "SHOW PROCESSLIST")])

        sleep = f"SELECT sleep({PATIENCE_S}), '{MARKUP}'"
        outcome = threads.submit(query, victim, sleep)
        page.get_by_role("link", name="Queries").click()
        kill = page.get_by_role("row").filter(has_text=sleep).get_by_role("button", name="Kill")
        expect(kill).to_be_visible()
        expect(page.get_by_role("row").filter(has_text=ENDLESS)).to_contain_text("error 1317")
        picture(page, "queries")
        kill.click()
        assert outcome.exception(PATIENCE_S).args[0] == 1317


def test_users_text_is_shown_as_text(page):
    name = f"`{MARKUP}``'`"
    results = run(
        page,
        f"""CREATE DATABASE {name}; USE {name}; CREATE TABLE {name} ({name} TEXT COMMENT '{MARKUP}');
        INSERT INTO {name} VALUES ('{MARKUP}'), ('</td>'); SELECT *, 1 AS `{MARKUP}` FROM {name} ORDER BY 1 DESC;
        SELECT `no {MARKUP}`""",
    )
    expect(results.locator("td").first).to_have_text(MARKUP)
    expect(results.locator(".legend")).to_have_text(MARKUP)
    expect(results.get_by_role("alert")).to_contain_text(MARKUP)
    expect(page.get_by_label("Database")).to_have_value(f"{MARKUP}`'")
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Tables").click()
    page.get_by_role("button", name=MARKUP).click()
    expect(page.get_by_role("heading", name="Partitions")).to_be_visible()
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    assert page.locator("main img").count() == 0


def test_signing_out_ends_the_token_and_a_wrong_password_is_refused(page, site):
    token = {"Authorization": f"Bearer {page.evaluate('sessionStorage.token')}"}
    page.reload()
    expect(run(page, "SELECT 1").locator("td")).to_have_text(["1"])
    assert post(site, "/console/sql", {"sql": "SELECT 1"}, **token)[0] == 200
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("Access denied")
    picture(page, "login")
    assert post(site, "/console/sql", {"sql": "SELECT 1"}, **token)[0] == 401


def test_the_console_needs_a_login_even_without_a_password_and_keeps_few(server):
    assert [post(server, path, {"sql": "SELECT 1"})[0] for path in ["/console/sql", "/console/tables"]] == [401, 401]
    tokens = [post(server, "/console/login", {"user": "root", "password": ""})[1]["token"] for _ in range(33)]
    statuses = [post(server, "/console/sql", {"sql": "DO 1"}, Authorization=f"Bearer {it}")[0] for it in tokens[:2]]
    assert statuses == [401, 200]


def test_another_sites_request_is_refused(server):
    port = server.http_port
    routes = [("POST", "/console/login"), ("POST", "/mcp"), ("GET", "/api/schema"), ("PUT", "/api/d/t/_stream_load")]
    foreign = [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": f"http://{server.host}:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    login = '{"user": "root", "password": ""}'
    for method, path in routes:
        assert [request(server, method, path, login, headers)[0] for headers in foreign] == [403] * 5
        rebound = {"Host": f"other.test:{port}", "Origin": f"http://other.test:{port}"}
        assert request(server, method, path, login, rebound)[0] == 401
    assert request(server, "GET", "/api/schema", headers={"Host": "other.test"})[0] == 401
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert request(server, "POST", "/console/login", login, own)[0] == 200
    response, _ = fetch(server.host, port, "/console/", {"Sec-Fetch-Site": "cross-site"})
    assert response.status == 200 and "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
