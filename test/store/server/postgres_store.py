"""Has the LangGraph Server keep its store in PostgreSQL, where every item lives for an hour by default."""

import contextlib
import os

from langgraph.store.postgres.aio import AsyncPostgresStore


@contextlib.asynccontextmanager
async def store():
    async with AsyncPostgresStore.from_conn_string(os.environ["STORE_URL"], ttl={"default_ttl": 60}) as opened:
        await opened.setup()
        yield opened
