"""The README's table and its query, for any vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from corpus import Vectors, as_column
from timing import K

CREATE = """CREATE TABLE user_behavior (
  user_id VARCHAR(64), event_type VARCHAR(32), event_time DATETIME, embedding FLOAT ARRAY
) ENGINE=OLAP DUPLICATE KEY(user_id, event_type)
PARTITION BY RANGE(event_time) (
  PARTITION p202403 VALUES LESS THAN ("2024-04-01"), PARTITION p202404 VALUES LESS THAN ("2024-05-01"))
DISTRIBUTED BY HASH(user_id) BUCKETS 10"""


def events(vectors: Vectors, first: int = 0) -> pa.Table:
    """One event for each vector. Its user is named by its number."""
    rng = np.random.default_rng(first)
    return pa.table(
        {
            "user_id": pc.cast(pa.array(np.arange(first, first + len(vectors))), pa.string()),
            "event_type": pa.array(["view", "buy", "rate"]).take(rng.integers(3, size=len(vectors))),
            "event_time": np.datetime64("2024-03-01T00:00:00") + rng.integers(61 * 86_400, size=len(vectors)),
            "embedding": as_column(vectors),
        }
    )


def similar_users(user: int) -> str:
    vector = f"(SELECT embedding FROM user_behavior WHERE user_id = '{user}')"
    return f"SELECT user_id, vector_distance(embedding, {vector}) AS dist FROM user_behavior ORDER BY dist LIMIT {K}"
