"""Made-up reports that several tests of the page share."""

from fakes import failed, ours, passed, skipped, wrong

EAGER, INDUCTOR = "compile-eager-static", "compile-inductor-dynamic"
KNOWN = {"tests": "*jpeg*", "cause": "ValueError: no encoder (in ops.py)", "reason": "upstream's"}


def case(name):
    return f"test_k.py::test_kernel[{name}]"


def checking(function, entry, breaks=()):
    found = [{"reason": reason, "where": ""} for reason in breaks]
    stats = {"function": function, "graphs": 1, "graph_breaks": found}
    return entry | {"metadata": {"compileci": stats}}


def reports(torch="2.16.0", *, blur=True, event=None):
    shared = [
        checking("jpeg", failed(case("jpeg"), "ValueError: no encoder")),
        checking("pad", passed(case("pad-uint8")), ["Tensor.item() call"]),
        checking("crop", passed(case("crop-uint8"))),
        skipped(case("crop-cuda")),
    ]
    blurred = wrong(case("blur"), function="blur") if blur else passed(case("blur"))
    options = {"torch": torch, "event": event, "policy": {"known_failures": [KNOWN]}}
    return {
        EAGER: ours(*shared, checking("blur", passed(case("blur"))), cell=EAGER, **options),
        INDUCTOR: ours(*shared, checking("blur", blurred), cell=INDUCTOR, **options),
    }
