"""Addresses in an exported site. Reports that were posted hold them, so they must keep working."""

from urllib.parse import quote, urlencode

from kernelgate.records.schema import Device


def site_link(device: Device, case_id: str | None = None) -> str:
    """Give the end of an address on the site. Neither Markdown nor HTML would interpret it."""
    named = {"card": device.label} | ({} if case_id is None else {"case": case_id})
    return "#" + urlencode(named, quote_via=quote)
