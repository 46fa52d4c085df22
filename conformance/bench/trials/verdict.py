"""How a part reports: a table of figures, and a failure that ends only that part."""


class TrialError(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise TrialError(complaint)


def explain(error: BaseException) -> str:
    """Of several failures, the first."""
    if isinstance(error, BaseExceptionGroup):
        return explain(error.exceptions[0])
    return str(error) or "It ran out of time."


def table(*columns: str) -> None:
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
