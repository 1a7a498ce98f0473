import itertools
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.api import Events, GapWarning, UserError
from shiftwatch.core.descriptor import Descriptor
from shiftwatch.core.records import CoverageRecord, TrackRecord
from shiftwatch.store import aggregates, history, queries, schema, search
from shiftwatch.store.database import Database
from shiftwatch.store.feed import EventFeed
from shiftwatch.store.gaps import query_gaps, summarize_gaps
from shiftwatch.store.search import EventFilter
from support.store_fixtures import add_event, add_outage, render_jpeg

BACKENDS = ["sqlite", "postgresql"]
CAMERAS, LABELS = ("a", "B", "é", ""), ("fast", "fight", "covered")
KINDS, VERDICTS = ("anomaly", "tamper", "offline"), ("real", "false", "none")


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path, create=True) as database:
        yield database


@contextmanager
def open_store(request, directory):
    """Yields a database to write to, and a function that connects to it or to its hub."""
    with Database(directory, create=True) as database:
        if request.param == "sqlite":
            yield database, database.open_connection
            return
        with request.getfixturevalue("postgres").create_hub() as hub:
            gateway = hub.enrol("home", database)

            def connect_reader():
                gateway.replicate()
                return hub.open_connection()

            yield database, connect_reader


@pytest.fixture(params=BACKENDS)
def store(request, tmp_path):
    with open_store(request, tmp_path) as pair:
        yield pair


@pytest.fixture(scope="module", params=BACKENDS)
def populated_store(request, tmp_path_factory):
    """400 events with many ties, some of them long and some ongoing."""
    rng, rows = random.Random(1), []
    for number in range(400):
        at = rng.randrange(0, 10_000, 100)
        rows.append(
            {"id": f"{rng.getrandbits(32):08x}", "site": "", "reason": "", "frames": 0}
            | {"camera": rng.choice(CAMERAS), "label": rng.choice(LABELS)}
            | {"kind": rng.choice(KINDS), "verdict": rng.choice([None, "real", "false"])}
            | {"started_at": at, "ended_at": at + rng.choice([0, 5, 300, 600, 601, 4000])}
            | {"score": rng.randrange(10, 40) / 10, "pinned": rng.random() < 0.3}
            | {"objects": ("", "person", "bicycle person", "vehicle")[number % 4]}
            | {"ongoing": number % 50 == 0, "running_s": 0}
        )
    with open_store(request, tmp_path_factory.mktemp("populated_store")) as (
        database,
        connect_reader,
    ):
        with database.begin_transaction() as connection:
            connection.execute(schema.events.insert(), rows)
        with connect_reader() as connection:
            yield connection, rows


def subsets_of(values):
    return st.just(()) | st.lists(st.sampled_from(values), max_size=2).map(tuple)


filters = st.builds(
    EventFilter,
    subsets_of((*CAMERAS, "other")),
    subsets_of(KINDS),
    subsets_of(LABELS),
    st.none() | st.integers(0, 60).map(lambda n: n * 100),
    st.none() | st.integers(61, 110).map(lambda n: n * 100),
    st.none() | st.sampled_from([1, 2.5, 3.9, 9]),
    subsets_of(VERDICTS),
    st.none() | st.booleans(),
    st.sampled_from(["newest", "rarest"]),
    objects=subsets_of(("person", "bicycle", "animal")),
)


def matches_filter(row, event_filter):
    return (
        row["camera"] in (event_filter.cameras or CAMERAS)
        and row["kind"] in (event_filter.kinds or KINDS)
        and row["label"] in (event_filter.labels or LABELS)
        and (row["verdict"] or "none") in (event_filter.verdicts or VERDICTS)
        and (not event_filter.objects or set(row["objects"].split()) & set(event_filter.objects))
        and event_filter.pinned in (None, row["pinned"])
        and (row["ongoing"] or row["ended_at"] >= (event_filter.since or 0))
        and row["started_at"] < (event_filter.until or 1e9)
        and row["score"] >= (event_filter.min_score or 0)
    )


@pytest.mark.parametrize("sample", [12, 4000])
@given(filters, st.integers(20, 90))
def test_pages_contain_exactly_the_matches_in_order(populated_store, sample, event_filter, size):
    connection, rows = populated_store
    key = "score" if event_filter.order == "rarest" else "started_at"
    expected = sorted(
        ((r[key], r["id"]) for r in rows if matches_filter(r, event_filter)), reverse=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "SAMPLE_SIZE", sample)
        patch.setattr(queries, "PAGE_SIZE", size)
        found_events = list(queries.find_events(connection, event_filter))
        assert [(getattr(item, key), item.id[:8]) for item in found_events] == expected
        if found_events:
            last = found_events[-1].get_sort_key(event_filter)
            assert (
                queries.find_page(connection, event_filter, 3, last, backwards=True)
                == found_events[-2:-5:-1]
            )


def test_objects_tracks_and_embedding_are_stored_whole(store):
    database, connect_reader = store
    points = tuple((index / 4, 0.1234, 0.2345, 0.3456, 0.4567) for index in range(120))
    tracks = tuple(TrackRecord(index, "bicycle", points) for index in range(16))
    descriptor = Descriptor(*[0.5] * 10, (0.25, 0.75))
    event_id = add_event(
        database, objects=("bicycle", "person"), tracks=tracks, descriptors=(descriptor,)
    )
    with connect_reader() as connection:
        event = queries.get_event(connection, event_id)
        assert event.to_json()["objects"] == ["bicycle", "person"]
        stored_tracks = queries.get_tracks(connection, event.id)
        assert (
            connection.scalars(
                schema.events.select().with_only_columns(schema.events.c.embedding)
            ).one()
            == descriptor.pack_values()
        )
    assert len(stored_tracks) == 16
    assert stored_tracks[15] == {
        "track_id": 15,
        "class": "bicycle",
        "points": list(map(list, points)),
    }


def test_no_filter_scans_the_whole_table(tmp_path):
    """Counts SQLite's steps, which no load on the machine can change."""
    count = 60_000
    with Database(tmp_path, create=True) as database, database.begin_transaction() as connection:
        connection.exec_driver_sql(
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
            "INSERT INTO events (id, site, camera, kind, label, reason, score, started_at, "
            "ended_at, ongoing, frames, running_s) SELECT 'e' || i, '', 'c' || (i % 4), 'anomaly',"
            " 'l' || (i % 3), '', 1 + (i * 7919 % 1000) / 500.0, i * 9, i * 9 + 4, 0, 0, 0 FROM n"
        )
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 1000)
        for selection, period, score, order in itertools.product(
            [{}, {"cameras": ("c1",)}, {"kinds": ("tamper",)}, {"verdicts": ("real",)}],
            [{}, {"since": count * 9 - 50}, {"since": 100}, {"until": 500}],
            [None, 1.1, 2.999],
            ["newest", "rarest"],
        ):
            steps.clear()
            event_filter = EventFilter(**selection, **period, min_score=score, order=order)
            queries.find_page(connection, event_filter, 50)
            assert len(steps) * 1000 < 3 * count, event_filter


def test_feed_reports_each_start_and_end_once(store):
    database, connect_reader = store
    add_event(database)
    ongoing_id = add_event(database, ongoing=True, score=3)
    with connect_reader() as connection:
        feed = EventFeed(connection, EventFilter(min_score=2))

        def poll_feed():
            with connect_reader() as connection:
                return [
                    (change.type, change.event.id[:36]) for change in feed.poll_changes(connection)
                ]

        rising_id = add_event(database, ongoing=True, score=1.1)
        assert poll_feed() == []
        add_event(database, id=rising_id, ongoing=True, score=2.2, frames=0)
        assert poll_feed() == [("event.began", rising_id)]
        assert poll_feed() == []
        add_event(database, id=ongoing_id, score=3, frames=0)
        scanned_id = add_event(database, at=1000, score=2)
        assert poll_feed() == [
            ("event.ended", ongoing_id),
            ("event.began", scanned_id),
            ("event.ended", scanned_id),
        ]
        with database.begin_transaction() as write_connection:
            write_connection.execute(schema.events.delete())
        time.sleep(0.01)
        newest_id = add_event(database, ongoing=True, score=2)
        # A hub keeps what its gateway deletes, and ends it.
        assert [item for item in poll_feed() if item[1] != rising_id] == [
            ("event.began", newest_id)
        ]


def test_gaps_are_summarized_within_the_period(store):
    database, connect_reader = store
    add_outage(database)
    now = time.time()
    with connect_reader() as connection:
        [summary] = summarize_gaps(query_gaps(connection, EventFilter(), is_running=False))
        [longer] = summarize_gaps(
            query_gaps(connection, EventFilter(since=now - 9000), is_running=False)
        )
        assert query_gaps(connection, EventFilter(since=now - 2000), is_running=False) == []
    assert (summary.gaps, summary.unwatched_s, summary.longest.state) == (
        1,
        pytest.approx(600),
        "offline",
    )
    assert (longer.gaps, longer.longest.state) == (2, "stopped")


def test_newest_span_extends_while_daemon_runs(store):
    database, connect_reader = store
    now = time.time()
    with database.begin_transaction() as connection:
        history.register_cameras(connection, ["Porch", "Yard"])
        for camera, state in ("Porch", "watching"), ("Yard", "offline"):
            span = CoverageRecord(camera, state, None, -900, -200)
            history.save_coverage(connection, span, "boot", now)
    with connect_reader() as connection:
        [gap] = query_gaps(connection, EventFilter(since=now - 100), is_running=True)
        [misspelt] = query_gaps(connection, EventFilter(cameras=("porch",)), is_running=True)
    assert (gap.camera, gap.state, gap.started_at) == ("Yard", "offline", now - 100)
    assert misspelt.state == "unknown"


def test_events_are_counted_by_time_bucket(store):
    database, connect_reader = store
    for at in (1000, 1009.9, 1010, 1099, 1100):
        add_event(database, at=at, frames=0)
    with connect_reader() as connection:
        counts = aggregates.count_events(connection, EventFilter(), 1000, 1100, 10)
    assert counts == {"Porch": {0: 2, 1: 1, 9: 1}}


def test_python_api_finds_reviews_and_follows_events(database):
    add_outage(database)
    add_event(database, at=1000)
    expected_id = add_event(database, clip=b"clip")
    with Events(database.directory) as events:
        with pytest.warns(GapWarning, match="Porch was not watched for 10 min"):
            [event] = events.find(camera="Porch", since="90m")
        assert event.id == expected_id
        assert len(list(events.find(until=datetime(1999, 1, 1, tzinfo=UTC)))) == 1
        assert [frame.number for frame in events.frames(event)] == [0, 1]
        assert (events.jpeg(event), events.clip(event).read_bytes()) == (render_jpeg(1), b"clip")
        events.label(event, "real", "fight")
        events.pin(event)
        stored = events.get(expected_id[:8])
        assert (stored.verdict, stored.verdict_label, stored.pinned) == ("real", "fight", True)
        changes = events.follow(kind="tamper")
        add_event(database)
        tamper = add_event(database, kind="tamper")
        assert next(changes).event.id == tamper
        with pytest.raises(UserError, match="anomaly, rule, tamper, offline"):
            list(events.find(kind="anomolies"))
