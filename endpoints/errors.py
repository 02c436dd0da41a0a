"""Errors as Google's APIs give them."""

from enum import Enum
from typing import Any


class Code(Enum):
    """Each with its gRPC number and its HTTP status."""

    CANCELLED = 1, 499
    INVALID_ARGUMENT = 3, 400
    DEADLINE_EXCEEDED = 4, 504
    NOT_FOUND = 5, 404
    ALREADY_EXISTS = 6, 409
    PERMISSION_DENIED = 7, 403
    RESOURCE_EXHAUSTED = 8, 429
    FAILED_PRECONDITION = 9, 400
    ABORTED = 10, 409
    UNIMPLEMENTED = 12, 501
    INTERNAL = 13, 500
    UNAVAILABLE = 14, 503
    UNAUTHENTICATED = 16, 401

    def __init__(self, number: int, http_status: int) -> None:
        self.number = number
        self.http_status = http_status

    @classmethod
    def of_number(cls, number: int) -> "Code":
        return next(code for code in cls if code.number == number)

    @classmethod
    def of_http_status(cls, status: int) -> "Code":
        other = cls.INVALID_ARGUMENT if status < 500 else cls.INTERNAL
        return next((code for code in cls if code.http_status == status), other)


class ApiError(Exception):
    def __init__(self, code: Code, message: str, http_status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.http_status = http_status or code.http_status

    def to_json(self) -> dict[str, Any]:
        status = {"code": self.http_status, "message": self.message, "status": self.code.name}
        return {"error": status}

    def to_lindorm(self) -> dict[str, Any]:
        return {"code": self.http_status, "msg": self.message, "data": None, "success": False}


def invalid(message: str) -> ApiError:
    return ApiError(Code.INVALID_ARGUMENT, message)


def not_found(what: str) -> ApiError:
    return ApiError(Code.NOT_FOUND, f"{what} does not exist.")


def failed_precondition(message: str) -> ApiError:
    return ApiError(Code.FAILED_PRECONDITION, message)
