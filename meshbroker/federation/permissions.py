"""Who may link to this node, and what a change of permissions does to those that have."""

from typing import TYPE_CHECKING

from meshbroker.auth.access import Access

if TYPE_CHECKING:
    from meshbroker.federation.vhost import Site


def objection_to(access: Access, node: str) -> str:
    if "link" not in access.tags:
        return f'user {access.user!r} may open no link; add "link" to its tags'
    if access.nodes and not access.vouches_for(node):
        return f"user {access.user!r} may open no link for {node!r}; add that name to its nodes"
    return ""


def review_borrowers(site: "Site", changed: dict[str, Access]) -> None:
    """`changed` is by user."""
    for lender in list(site.lenders.values()):
        if lender.endpoint is None or lender.access.revoked:
            continue
        if objection_to(lender.access, lender.borrower):
            lender.cut_off()
        elif lender.access.user in changed:
            for demand in lender.demands.values():
                demand.connect()
    for buffer in site.buffers.by_name.values():
        access = changed.get(buffer.user)
        # A removed user's buffer goes on filling, for the borrower may return under another name.
        if access is not None and not access.revoked:
            buffer.review(access)
