"""The console's users, and the two ways to sign in: a password, and a link that a key asks for."""

import secrets
from collections.abc import Sequence
from datetime import timedelta

from django.contrib.auth import authenticate, password_validation
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from endpoints.errors import ApiError, Code, invalid, not_found
from endpoints.models import Key, Member, SignInAttempt, SignInLink
from endpoints.policies.access import key_digest
from endpoints.services import audit, keys, revisions

LINK_LIFE = timedelta(minutes=10)
ATTEMPTS_PERIOD = timedelta(minutes=10)
MAX_ATTEMPTS_FOR_A_NAME = 10
MAX_ATTEMPTS_FROM_AN_ADDRESS = 50


def members() -> QuerySet[Member]:
    """Those that have a name and a password."""
    return Member.objects.filter(key=None).select_related("user")


def create(
    name: str, password: str, role: str, project: str = "", endpoints: Sequence[str] = ()
) -> Member:
    scope, user = keys.scope_of(role, project, endpoints), User(username=name)
    _give_password(user, password)
    with revisions.change():
        if User.objects.filter(username=name).exists():
            raise ApiError(Code.ALREADY_EXISTS, f"A user named {name} exists.")
        user.save()
        audit.record("CreateUser", f"users/{name}", **scope)
        return Member.objects.create(user=user, **scope)


def _give_password(user: User, password: str) -> None:
    try:
        password_validation.validate_password(password, user)
    except ValidationError as error:
        raise invalid(" ".join(error.messages)) from None
    user.set_password(password)


def find(name: str) -> Member:
    if not (member := members().filter(user__username=name).first()):
        raise not_found(f"User {name}")
    return member


def set_password(name: str, password: str) -> Member:
    """It also ends the user's sessions."""
    _give_password((member := find(name)).user, password)
    with transaction.atomic():
        member.user.save()
        audit.record("SetPassword", f"users/{name}")
    return member


def delete(name: str) -> None:
    with transaction.atomic():
        find(name).user.delete()
        audit.record("DeleteUser", f"users/{name}")


def by_password(name: str, password: str, address: str) -> User:
    """An attempt is counted before it is checked, so that many at once get no more tries."""
    name = name.replace("\0", "")[:150]
    attempt = SignInAttempt.objects.create(name=name, address=address[:64])
    recent = SignInAttempt.objects.filter(time__gt=timezone.now() - ATTEMPTS_PERIOD)
    if (
        recent.filter(name=name).count() > MAX_ATTEMPTS_FOR_A_NAME
        or recent.filter(address=attempt.address).count() > MAX_ATTEMPTS_FROM_AN_ADDRESS
    ):
        attempt.delete()
        message = "Too many attempts. Wait ten minutes, or sign in with `roost console`."
        raise ApiError(Code.RESOURCE_EXHAUSTED, message)
    if not isinstance(user := authenticate(username=name, password=password), User):
        raise ApiError(Code.PERMISSION_DENIED, "That name and password do not match.")
    SignInAttempt.objects.filter(name=name, address=attempt.address).delete()
    return user


def new_link(credentials: bytes) -> str:
    """The secret of a link that signs in once, with the rights of the key that asks."""
    if not (key := Key.objects.filter(digest=key_digest(credentials)).first()):
        raise ApiError(Code.PERMISSION_DENIED, "Only a key can ask for a sign-in link.")
    secret = secrets.token_urlsafe(32)
    key.links.create(digest=key_digest(secret.encode()))
    return secret


def by_link(secret: str) -> User:
    fresh = SignInLink.objects.filter(time__gt=timezone.now() - LINK_LIFE)
    links = fresh.filter(digest=key_digest(secret.encode()))
    if not (link := links.first()) or not links.delete()[0]:
        message = "That link has been used, or has expired. Run `roost console` for another."
        raise ApiError(Code.PERMISSION_DENIED, message)
    with revisions.change():
        if not (member := Member.objects.filter(key=link.key).first()):
            # No person's name has a space, and no later key has this number.
            user = User.objects.create_user(f"key {link.key.pk}")
            member = Member.objects.create(user=user, key=link.key, role=link.key.role)
    return member.user


def forget_old() -> None:
    now = timezone.now()
    SignInLink.objects.filter(time__lt=now - LINK_LIFE).delete()
    SignInAttempt.objects.filter(time__lt=now - ATTEMPTS_PERIOD).delete()
    Session.objects.filter(expire_date__lt=now).delete()
    User.objects.filter(member=None, username__startswith="key ").delete()
