"""Turns calls that change nothing into a driver's diagnoses."""

from collections.abc import Awaitable

from autoscalerd.providers.driver import Diagnosis
from autoscalerd.providers.errors import Misconfigured, NoCapacity, OverQuota, ProviderError


async def attempt(subject: str, call: Awaitable[object], fix: str) -> Diagnosis:
    """`fix` is the advice for a refusal. A call that gets no clear answer proves nothing."""
    try:
        await call
    except Misconfigured as error:
        return Diagnosis(subject, False, str(error), fix)
    except OverQuota as error:
        return Diagnosis(subject, False, str(error), "ask the cloud to raise this quota")
    except NoCapacity as error:
        return Diagnosis(subject, False, str(error), "allow other zones or instance types")
    except ProviderError as error:
        return Diagnosis(subject, None, str(error))
    return Diagnosis(subject, True)


def judge_quota(subject: str, limit: float, needed: float, fix: str) -> Diagnosis:
    detail = f"the quota allows {limit:g}, and max_workers can take {needed:g}"
    return Diagnosis(subject, limit >= needed, detail, "" if limit >= needed else fix)
