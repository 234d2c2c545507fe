from collections import Counter
from datetime import date, datetime
from uuid import UUID

from alembic import command
from sqlalchemy import MetaData, insert, select

from retina_screening.db.database import Database, create_alembic_config


def reflect_tables(connection):
    metadata = MetaData()
    metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
    return metadata.sorted_tables


def make_value(column):
    """Return a value of the column's type. A foreign key gets the value of its target."""
    if column.foreign_keys:
        return make_value(next(iter(column.foreign_keys)).column)
    values_by_type = {
        "BOOLEAN": True,
        "CHAR": UUID(int=1).hex,
        "DATE": date(2024, 3, len(column.name)),
        "DATETIME": datetime.fromisoformat("2024-03-05T10:15"),
        "DOUBLE": 0.5,
        "DOUBLE_PRECISION": 0.5,
        "INTEGER": len(column.name),
        "JSON": [column.name],
        "TEXT": column.name,
        "TIMESTAMP": datetime.fromisoformat("2024-03-05T10:15"),
        "UUID": UUID(int=1),
    }
    return values_by_type[type(column.type).__name__]


def count_rows_by_content(connection):
    return Counter(
        str(row) for table in reflect_tables(connection) for row in connection.execute(select(table))
    )


def test_migrations_produce_schema_of_orm_models(context):
    assert context.database.is_migrated()
    with context.database.engine.connect() as connection:
        command.check(create_alembic_config(connection))


def test_migration_0002_preserves_every_row(create_database_url, tmp_path):
    database = Database(create_database_url() or f"sqlite:///{tmp_path}/retina.sqlite")
    with database.engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0001")
        tables = reflect_tables(connection)
        for table in tables:
            connection.execute(insert(table), {column.name: make_value(column) for column in table.columns})
        expected = count_rows_by_content(connection)
    with database.engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0002")
    with database.engine.connect() as connection:
        assert count_rows_by_content(connection) == expected
    assert expected.total() == len(tables) == 13
    database.engine.dispose()


def test_migration_0007_creates_site_for_each_holder_in_use(create_database_url, tmp_path):
    database = Database(create_database_url() or f"sqlite:///{tmp_path}/retina.sqlite")
    with database.engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0006")
        tables = {table.name: table for table in reflect_tables(connection)}

        def insert_row(table_name, **values):
            columns = [column for column in tables[table_name].columns if not column.nullable]
            connection.execute(
                insert(tables[table_name]), {column.name: make_value(column) for column in columns} | values
            )

        insert_row("clinics")
        owners = [
            ("upload", "Van 2"),
            ("upload", "Van 2"),
            ("upload", None),
            ("grade", "Ada"),
            ("read", "Ben"),
        ]
        for index, (role, owner) in enumerate(owners):
            insert_row("keys", id=UUID(int=index).hex, secret_hash=str(index), role=role, owner=owner)
        insert_row("images", site="Ada")
        command.upgrade(create_alembic_config(connection), "0007")
        sites = connection.exec_driver_sql("SELECT name, is_active FROM sites ORDER BY name").all()
        key_sites = connection.exec_driver_sql(
            "SELECT name FROM keys LEFT JOIN sites ON sites.id = site_id ORDER BY secret_hash"
        )
        assert key_sites.scalars().all() == ["Van 2", "Van 2", None, None, None]
        assert sites == [("Ada", False), ("Van 2", True)]
    database.engine.dispose()
