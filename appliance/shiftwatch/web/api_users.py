"""Routes that add, change and remove users."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from shiftwatch.store import access
from shiftwatch.web.context import ADMIN_ONLY, AppContextDependency
from shiftwatch.web.scope import ScopeDependency

router = APIRouter(tags=["users"], dependencies=ADMIN_ONLY)


class User(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: Literal["viewer", "admin"]
    cameras: list[str] = Field(
        [], max_length=500, description="A viewer sees only these. By default, all."
    )
    password: str | None = Field(None, description="If it is omitted, it is unchanged.")

    def describe_access(self, name: str) -> str:
        return f"{name}, {self.role}: {', '.join(self.cameras) or 'every camera'}"


@router.post("/users", status_code=204)
def add_user(context: AppContextDependency, scope: ScopeDependency, name: str, user: User) -> None:
    access.add_user(context.database, name, user.password or "", user.role, user.cameras)
    scope.record_action("added user", detail=user.describe_access(name))


@router.patch("/users", status_code=204)
def change_user(
    context: AppContextDependency, scope: ScopeDependency, name: str, user: User
) -> None:
    access.set_user_access(context.database, name, user.role, user.cameras)
    scope.record_action("changed user", detail=user.describe_access(name))
    if user.password:
        access.change_user(context.database, name, user.password)
        scope.record_action("changed password", detail=name)


@router.delete("/users", status_code=204)
def remove_user(context: AppContextDependency, scope: ScopeDependency, name: str) -> None:
    access.change_user(context.database, name, None)
    scope.record_action("removed user", detail=name)
