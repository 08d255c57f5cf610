"""Addresses in an exported site. Reports that were posted hold them, so they must keep working."""

from urllib.parse import quote, urlencode

from kernelgate.records.schema import Device


def site_link(device: Device, case_id: str | None = None) -> str:
    """To append to the site's address. It has nothing that Markdown or HTML would interpret."""
    named = {"card": device.label} | ({} if case_id is None else {"case": case_id})
    return "#" + urlencode(named, quote_via=quote)
