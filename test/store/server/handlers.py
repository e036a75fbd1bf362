"""Per-user auth for the LangGraph Server.

A token is `USER-secret`, and each user meets one kind of handler.
"""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None) -> dict[str, str]:
    if (
        not authorization
        or not authorization.startswith("Bearer ")
        or not authorization.endswith("-secret")
    ):
        raise Auth.exceptions.HTTPException(
            status_code=401, detail=f"unknown token {authorization}"
        )
    return {"identity": authorization.removeprefix("Bearer ").removesuffix("-secret")}


@auth.on.store
async def scope_store(ctx: Auth.types.AuthContext, value: dict) -> None:
    user, namespace = ctx.user.identity, tuple(value.get("namespace") or ())
    own = namespace[:1] == (user,)
    if user.startswith("checked") and not own:
        raise Auth.exceptions.HTTPException(status_code=403, detail="not your namespace")
    if user.startswith("always") or (user.startswith("unless") and not own):
        value["namespace"] = (user, *namespace)
