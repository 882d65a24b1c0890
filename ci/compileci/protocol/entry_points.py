"""The harness's modules that the controller has other processes run. It imports none of them."""

#: The pytest plugin.
PLUGIN = "compileci.harness.plugin"
#: The module whose `main` prints what an environment holds.
FACTS = "compileci.harness.worker.facts"
#: The fork server. It is run from its source, as it must import nothing of compileci.
FORK_SERVER = "compileci.harness.preloading.server"
#: The program of a service's process, and the classes whose methods it can serve.
SERVING = "compileci.harness.services.serving"
DIFFER = "compileci.harness.services.differ:Differ"
HUNTER = "compileci.harness.services.hunter:Hunter"
REDUCER = "compileci.harness.services.reducer:Reducer"
STOPWATCH = "compileci.harness.services.stopwatch:Stopwatch"
