"""What a change of permissions does to the nodes that borrow from this one."""

from typing import TYPE_CHECKING

from meshbroker.broker.access import Access

if TYPE_CHECKING:
    from meshbroker.federation.site import Site


def review_borrowers(site: "Site", changed: dict[str, Access]) -> None:
    """`changed` is by user."""
    for lender in list(site.lenders.values()):
        if lender.access.revoked:
            lender.end()  # it cannot come back, so its loans need not wait for it
        elif lender.access.user in changed:
            for demand in lender.demands.values():
                demand.connect()
    for buffer in site.buffers.by_name.values():
        access = changed.get(buffer.user)
        # A removed user's buffer goes on filling, for the borrower may return under another name.
        if access is not None and not access.revoked:
            buffer.review(access)
