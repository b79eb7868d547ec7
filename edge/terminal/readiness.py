"""What is left to do before a door is fit for use. It opens no camera and runs no network, so a page may poll it."""

from dataclasses import dataclass
from typing import Literal

from edge.bundle import Bundle
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.config import AccessSettings, LivenessSettings

Status = Literal["ok", "warning", "failed", "skipped"]

_FETCH = "run `facelatch-export fetch`, then `facelatch gallery re-embed` if people are enrolled"


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str
    cure: str = ""  # empty where the message is another part's error, which names its own


def readiness(
    bundle: Bundle, audit: AuditLog, access: AccessSettings | None = None, liveness: LivenessSettings | None = None
) -> dict[str, Finding]:
    """The settings are those of the door's config, where there is a door."""
    return {
        "bundle": check_terms(bundle),
        "liveness": check_liveness(bundle, access or AccessSettings(), liveness or LivenessSettings()),
        "people": check_people(audit),
        "backup": check_backup(audit),
    }


def check_terms(bundle: Bundle) -> Finding:
    if bundle.manifest.evaluation_only:
        return Finding("warning", "this bundle is for evaluation only", _FETCH)
    return Finding("ok", f"{bundle.manifest.name} is not limited to evaluation")


def check_liveness(bundle: Bundle, access: AccessSettings, liveness: LivenessSettings) -> Finding:
    has_check = bool(bundle.manifest.liveness)
    if liveness.enabled and not has_check:
        return Finding("failed", "liveness is enabled, and the bundle has no such check", _FETCH)
    if has_check and liveness.enabled is not False:
        return Finding("ok", "faces are checked for liveness")
    if access.factors == "card_and_face":
        return Finding("ok", "there is no liveness check, but a photo is no use without the card")
    cure = "remove `enabled = false` from [liveness]" if has_check else _FETCH
    return Finding("warning", "a photo of an enrolled person is granted", cure)


def check_people(audit: AuditLog) -> Finding:
    if count := audit.gallery.count():
        return Finding("ok", f"people enrolled: {count:,}")
    return Finding("warning", "nobody is enrolled", "run `facelatch gallery add` or `facelatch gallery import`")


def check_backup(audit: AuditLog) -> Finding:
    if last := audit.page(Filter(types=("admin",), reason="backed_up"), limit=1):
        return Finding("ok", f"the last backup was made on {last[0].event.time:%Y-%m-%d}")
    return Finding("warning", "the log shows no backup", "run `facelatch gallery backup FILE`")
