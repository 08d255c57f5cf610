"""The addresses of the app's views. They are relative, so the app may be served under any path."""

from collections.abc import Mapping
from urllib.parse import urlencode

from kernelgate.dashboard.content.links import Topic
from kernelgate.records.schema import Device
from kernelgate.records.toolchains import Toolchain

CASES_ANCHOR = "cases"


class AppLinks:
    def __init__(self, kept: Mapping[str, str]) -> None:
        """`kept` are the filters that every link passes on."""
        self._kept = kept

    def case(self, device: Device, toolchain: Toolchain, case_id: str, topic: Topic) -> str:
        tab = {"show": "costs"} if topic == "costs" else {}
        page = "precision" if topic == "precision" else "speed"
        return self._to(page, device, toolchain, case=case_id, **tab)

    def cases(self, device: Device, toolchain: Toolchain, **more: str) -> str:
        return f"{self._to('', device, toolchain, **more)}#{CASES_ANCHOR}"

    def comparison(self, device: Device, toolchain: Toolchain, against: Toolchain) -> str:
        return self._to("compare", device, toolchain, a_toolchain=against.label)

    def _to(self, page: str, device: Device, toolchain: Toolchain, **more: str) -> str:
        query = {"card": device.label, "toolchain": toolchain.label, **self._kept, **more}
        return f"./{page}?{urlencode(query)}"
