"""The addresses of the site's views, which site.js follows."""

from urllib.parse import quote, urlencode

from kernelgate.dashboard.content.links import Topic
from kernelgate.records.schema import Device
from kernelgate.records.toolchains import Toolchain
from kernelgate.report.links import site_link


class SiteLinks:
    def case(self, device: Device, toolchain: Toolchain, case_id: str, topic: Topic) -> str:
        """A case has one page, for all topics and toolchains."""
        return site_link(device, case_id)

    def cases(self, device: Device, toolchain: Toolchain) -> str:
        return _of_card(device, toolchain=toolchain.label)

    def comparison(self, device: Device, toolchain: Toolchain, against: Toolchain) -> str:
        return _of_card(device, compare=comparison_name(toolchain, against))

    def sweep(self, device: Device, name: str) -> str:
        return _of_card(device, sweep=name)


LINKS = SiteLinks()


def comparison_name(toolchain: Toolchain, against: Toolchain) -> str:
    return f"{toolchain.label} against {against.label}"


def _of_card(device: Device, **more: str) -> str:
    return f"{site_link(device)}&{urlencode(more, quote_via=quote)}"
