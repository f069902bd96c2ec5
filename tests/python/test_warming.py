"""The most searched lists come back unasked."""

from server import query, wait_until
from tiering import Node, analyze, load_vectors, move


def test_searched_lists_are_loaded_after_a_restart_and_a_move(tmp_path):
    with Node(tmp_path) as node:
        search, _ = load_vectors(node, 3000, "often"), load_vectors(node, 3000, "never")
        memory = {row[0]: row[9] for row in node("SHOW VECTOR INDEX")}
        with node.connect(database="default") as connection:
            for _ in range(70):
                query(connection, search)
        wait_until((node.data_dir / "heat/searched").exists)
        node.restart(kill=True)
        wait_until(lambda: node("SHOW BACKENDS")[0][-4] >= 0.9 * memory["often"])
        assert node("SHOW BACKENDS")[0][-4] < 1.5 * memory["often"]

        node(move("often", "cold"))
        # Until the local files have gone, their lists count as loaded. The other table's two stay.
        wait_until(lambda: len(list(node.data_dir.glob("data/*.ivf"))) == 2)
        wait_until(lambda: node("SHOW BACKENDS")[0][-4] >= 0.9 * memory["often"])
        assert analyze(node, search)["lists_probed"] > 0

        # This empties every cache, and leaves the table's files as they were.
        node("ADMIN PURGE TABLE never")
        wait_until(lambda: node("SHOW BACKENDS")[0][-4] >= 0.9 * memory["often"])
