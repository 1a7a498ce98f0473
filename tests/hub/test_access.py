"""The privileges of a gateway's role, enrolment, and transport security."""

import os
import re
from pathlib import Path

import psycopg
import pytest
import yaml

from shiftwatch.config.hub import parse_hub_url
from shiftwatch.config.loading import load_config
from shiftwatch.core.errors import UserError
from shiftwatch.hub import gateways
from shiftwatch.hub.connection import connect_to_hub
from shiftwatch.hub.database import HubDatabase
from shiftwatch.store.database import Database
from support.command import require_program
from support.postgres import Gateway, OwnedHub, find_postgres_directory, start_cluster
from support.store_fixtures import add_event, add_outage

COMPOSE_DIRECTORY = Path(__file__).parents[2] / "docker" / "hub"
NEW_EVENT = (
    "INSERT INTO events (source_id, camera, kind, label, reason, score, started_at, ended_at, "
    "ongoing, frames, gateway_pinned{}) VALUES ('{{event}}', '', 'tamper', '', '', 1, 1, 1, false, "
    "0, false{})"
)
NEW_FRAME = (
    "INSERT INTO frames (source_id, number, taken_at, score, regularity, p_anomaly, region_left, "
    "region_top, region_right, region_bottom, jpeg{}) "
    "VALUES ('{{event}}', 9, 1, 1, 1, 1, 0, 0, 1, 1, ''{})"
)


@pytest.fixture(scope="module")
def two_sites(postgres, tmp_path_factory):
    """Yields a hub, one site's gateway, and other_hub site's role and event id."""
    with postgres.create_hub() as hub:
        for site in ("Quay", "Depot"):
            with Database(tmp_path_factory.mktemp(site), create=True) as database:
                gateway, event = hub.enrol(site, database), add_event(database, ongoing=True)
                add_outage(database)
                gateway.replicate()
            if site == "Quay":
                other_site = {"role": gateway.role, "event": event}
        yield hub, gateway, other_site


def read_quay_rows(hub, role):
    tables = ("events", "frames", "coverage", "gateways")
    rows = [
        hub.execute_sql(f"SELECT * FROM {name} WHERE gateway = :role", role=role) for name in tables
    ]
    return [*rows, hub.execute_sql("SELECT * FROM cameras WHERE site = 'Quay'")]


@pytest.mark.parametrize(
    "statement",
    [
        *(f"SELECT * FROM {name}" for name in ("events", "frames", "coverage", "gateways")),
        *(f"SELECT count(*) FROM {name}" for name in ("frames", "cameras", "expired", "settings")),
        *(f"DELETE FROM {name}" for name in ("events", "frames", "coverage", "gateways")),
        "EXPLAIN ANALYZE SELECT 1 FROM events WHERE camera = 'Porch'",
        "EXPLAIN ANALYZE SELECT 1 FROM events WHERE id < '8'",
        "TRUNCATE events CASCADE",
        "BEGIN; LOCK events",
        "UPDATE events SET verdict = 'false'",
        "UPDATE events SET site = 'Quay'",
        "UPDATE events SET gateway = '{role}'",
        "UPDATE frames SET jpeg = ''",
        "UPDATE gateways SET site = 'Quay', revoked = false",
        "UPDATE settings SET retention_days = 0.001",
        "INSERT INTO expired VALUES ('{event}-{role}')",
        NEW_EVENT.format(", site", ", 'Quay'"),
        NEW_EVENT.format(", gateway", ", '{role}'"),
        NEW_EVENT.format(", id", ", '{event}-{role}'"),
        NEW_FRAME.format(", gateway", ", '{role}'"),
        "SELECT nextval('arrivals')",
        "SELECT take_report()",
        "SET ROLE {role}",
        "SET ROLE keeper",
        "SET SESSION AUTHORIZATION {role}",
        "ALTER ROLE {role} PASSWORD 'mine'",
        "SET row_security = off; SELECT source_id FROM events",
        "CREATE TABLE mine ()",
        "CREATE TEMP TABLE gateways ()",
        "CREATE SCHEMA mine",
    ],
)
def test_gateway_statement_is_denied(two_sites, statement):
    _, gateway, other_site = two_sites
    with gateway.connect() as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(statement.format(**other_site))


def test_gateway_writes_affect_only_its_own_site(two_sites):
    hub, gateway, other_site = two_sites
    initial_rows = read_quay_rows(hub, other_site["role"])
    with gateway.connect() as connection:
        for table in ("events", "coverage"):
            assert set(connection.execute(f"SELECT gateway FROM {table}")) == {(gateway.role,)}
            changed = connection.execute(
                f"UPDATE {table} SET camera = 'x', started_at = 5"
            ).rowcount
            assert changed == len(initial_rows[0 if table == "events" else 2])
        assert (
            connection.execute("UPDATE gateways SET cameras = '[]', under_way = '{}'").rowcount == 1
        )
        # The other site's id behaves like any unused id.
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute(NEW_FRAME.format("", "").format(**other_site))
        connection.execute(NEW_EVENT.format("", "").format(**other_site))
        connection.execute(NEW_FRAME.format("", "").format(**other_site))
    assert read_quay_rows(hub, other_site["role"]) == initial_rows
    assert all(initial_rows)


@pytest.mark.parametrize(
    "change",
    [
        "events SET started_at = 'NaN'",
        "events SET ended_at = 1e12",
        "events SET score = 'Infinity'",
        "events SET reason = E'\\x1b[2J'",
        "events SET file = 'without offsets'",
        "gateways SET page = 'javascript:alert(1)'",
        """gateways SET cameras = '[{"name": "no state"}]'""",
    ],
)
def test_gateway_cannot_store_invalid_values(two_sites, change):
    with two_sites[1].connect() as connection, pytest.raises(psycopg.IntegrityError):
        connection.execute(f"UPDATE {change}")


def test_revoke_closes_connections_and_enrol_resumes(postgres, tmp_path):
    with postgres.create_hub() as hub, Database(tmp_path, create=True) as database:
        gateway = hub.enrol("Depot", database)
        add_event(database, ongoing=True)
        gateway.replicate()
        with pytest.raises(UserError, match="enrolled already"):
            hub.enrol("Depot")
        idle, in_transaction = gateway.connect(), gateway.connect()
        in_transaction.execute(
            "BEGIN; UPDATE events SET reason = 'x'; UPDATE gateways SET behind = true"
        )
        in_transaction.execute("ALTER ROLE CURRENT_USER PASSWORD 'its own choice'")
        gateways.revoke_gateway(hub, "Depot")
        for connection in (idle, in_transaction):
            with pytest.raises(psycopg.OperationalError), connection:
                connection.execute("SELECT 1")
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            gateway.replicate()
        assert hub.execute_sql("SELECT reason, ongoing FROM events") == [
            ("faster than usual", False)
        ]
        add_event(database)
        reenrolled = hub.enrol("Depot", database)
        reenrolled.replicate()
        assert hub.execute_sql("SELECT gateway, count(*) FROM events GROUP BY 1") == [
            (gateway.role, 2)
        ]
        with pytest.raises(psycopg.OperationalError):
            gateway.connect()


def test_only_gateways_of_this_hub_can_replicate(postgres, two_sites):
    hub, gateway, _ = two_sites
    with pytest.raises(UserError, match="not a gateway's login"):
        Gateway("", hub.url, gateway.database).replicate()
    with (
        pytest.raises(UserError, match="Connect as the hub's owner"),
        HubDatabase(gateway.url) as as_gateway,
    ):
        gateways.enrol_gateway(as_gateway, "Mine")
    with postgres.create_hub() as other_hub:
        url = gateway.url.replace(hub.address.database, other_hub.address.database)
        with pytest.raises(UserError, match="not a gateway's login"):
            Gateway("", url, gateway.database).replicate()


@pytest.mark.parametrize(
    ("location", "is_verified"),
    [
        ("localhost/h", False),
        ("127.0.0.1/h?sslmode=disable", False),
        ("[::1]:5433/h", False),
        ("/h", False),
        ("/h?host=/run/postgresql", False),
        ("hub.example.org/h", True),
        ("localhost.example.org/h", True),
        ("192.0.2.1/h", True),
        ("localhost/h?host=192.0.2.1", True),
        ("localhost/h?sslrootcert=/etc/hub.pem", True),
    ],
)
def test_tls_is_verified_except_on_loopback(location, is_verified):
    assert parse_hub_url(f"postgresql://me:p%40ss@{location}").requires_tls == is_verified


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2x@192.0.2.1/h?sslmode=require",
        "postgresql://me:hunter2x@192.0.2.1/h?sslmode=disable",
        "postgresql://me:hunter2x@localhost/h?hostaddr=192.0.2.1",
        "postgresql://me:hunter2x@localhost,192.0.2.1/h",
        "postgresql://me:hunter2x@localhost/h?sslrootcert=here.pem",
        "postgresql://me:hunter2x/y@localhost/h",
        "postgresql://me:12/hunter2x@localhost/h",
        "postgresql://me:hunter2x@localhost",
        "mysql://me:hunter2x@localhost/h",
    ],
)
def test_invalid_url_is_rejected_without_its_password(tmp_path, url):
    (tmp_path / "c.yaml").write_text(f"site: x\nhub: {url}\n")
    with pytest.raises(UserError, match="line 2: hub: ") as error_info:
        load_config(tmp_path / "c.yaml")
    assert "hunter2x" not in str(error_info.value)


def test_remote_hub_without_tls_is_rejected(two_sites):
    remote_url = two_sites[0].url.replace("127.0.0.1", "127.1")  # loopback, but not known as such
    with pytest.raises(UserError, match="does not support SSL"):
        HubDatabase(remote_url)


def test_compose_server_accepts_only_gateways_over_tls(tmp_path):
    """Runs the Compose file's first-start script against a local PostgreSQL."""
    require_program("openssl")
    services = yaml.safe_load((COMPOSE_DIRECTORY / "compose.yaml").read_text())["services"]
    with start_cluster(log_statement="all") as server, Database(tmp_path, create=True) as database:
        settings = {
            "PGDATA": server.data_directory,
            "PGHOST": server.directory,
            "PGPORT": str(server.port),
        }
        settings |= {
            "SHIFTWATCH_HUB_NAME": "127.0.0.1",
            "PATH": f"{find_postgres_directory()}:{os.defpath}",
        }
        server.run_command(
            "sh", input=(COMPOSE_DIRECTORY / "first-start.sh").read_bytes(), env=settings
        )
        server.stop()
        server.start()
        owner = services["page"]["environment"]["SHIFTWATCH_DATABASE"]
        with HubDatabase(
            f"{owner.replace('@', f'@:{server.port}')}?host={server.directory}", True
        ) as hub:
            role, password = gateways.enrol_gateway(hub, "Depot")
        url = f"postgresql://{role}:{password}@127.0.0.1:{server.port}/shiftwatch"
        verified_url = f"{url}?sslrootcert={server.data_directory / 'server.crt'}"
        add_event(database)
        Gateway(role, verified_url, database).replicate()
        for invalid_url, cause in (
            (f"{url}?sslmode=verify-full", "certificate verify failed"),
            (verified_url.replace("127.0.0.1", "localhost"), "does not match host name"),
            (verified_url.replace(role, "postgres"), "no pg_hba.conf entry"),
            (verified_url.replace(role, "shiftwatch"), "pg_hba.conf rejects connection"),
        ):
            with pytest.raises(psycopg.OperationalError, match=cause):
                connect_to_hub(parse_hub_url(invalid_url))
        with pytest.raises(psycopg.OperationalError, match="no encryption"):
            connect_to_hub(parse_hub_url(url), sslmode="disable")
        assert "ALTER ROLE" in server.log_path.read_text()
        assert password not in server.log_path.read_text()


def test_documented_hba_rules_admit_gateways_but_not_the_owner():
    documentation = (COMPOSE_DIRECTORY.parents[1] / "docs/hub.md").read_text()
    rules = re.findall(r"^host(?:ssl)? .*", documentation, re.MULTILINE)
    with start_cluster() as server:

        def apply_rules(rules):
            """The cluster has no certificate, and its owner has another name."""
            lines = ["local all all trust", *(rule.replace("hostssl", "host") for rule in rules)]
            content = re.sub(r"(shiftwatch +)shiftwatch\b", r"\1keeper", "\n".join(lines))
            server.stop()
            (server.data_directory / "pg_hba.conf").write_text(content + "\n")
            server.start()

        with OwnedHub(server.build_url("shiftwatch"), initialize=True) as hub:
            hub.enrol("Depot")
            gateways.revoke_gateway(hub, "Depot")
            gateway = hub.enrol("Depot")
        with server.connect_as_superuser() as connection:
            server_version = connection.info.server_version
        # From version 16, a role's creator is always a member of it and needs the reject rule.
        rule_sets = [rules] if server_version >= 160_000 else [rules, rules[-1:]]
        for rule_set in rule_sets:
            apply_rules(rule_set)
            gateway.connect().close()
            with pytest.raises(psycopg.OperationalError, match=r"pg_hba\.conf"):
                connect_to_hub(hub.address)
