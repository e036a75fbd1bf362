"""Has the LangGraph Server keep its store in PostgreSQL, where an item lives for an hour."""

import contextlib
import os
from collections.abc import AsyncIterator

from langgraph.store.postgres.aio import AsyncPostgresStore


@contextlib.asynccontextmanager
async def store() -> AsyncIterator[AsyncPostgresStore]:
    async with AsyncPostgresStore.from_conn_string(
        os.environ["STORE_URL"], ttl={"default_ttl": 60}
    ) as opened:
        await opened.setup()
        yield opened
