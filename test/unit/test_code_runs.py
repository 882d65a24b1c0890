import subprocess
import sys
import textwrap

import pytest

PROGRAM = """
    import sys, threading
    from compileci.harness.dependencies import code_runs

    def called(): pass
    def idle(): pass
    def hot(): pass
    def generator():
        yield
        yield

    runs = code_runs.for_this_python()
    names = {id(each.__code__): each.__name__ for each in (called, idle, hot, generator)}
    for function in (called, idle, hot, generator):
        runs.watch(function.__code__)

    def taken():
        return {names[each] for each in runs.take()}

    started = generator()
    for _ in range(20):  # far beyond the point at which Python would specialise it
        called()
        assert taken() == {"called"}
        assert taken() == set()
    next(started)
    taken()
    sys.setprofile(lambda *_: None)
    next(started)
    thread = threading.Thread(target=called)
    thread.start()
    thread.join()
    sys.setprofile(None)
    assert taken() == {"generator", "called"}
    for _ in range(3):
        for _ in range(70_000):
            hot()
        assert taken() == {"hot"}
"""


@pytest.mark.skipif(sys.version_info < (3, 11), reason="nothing is recorded there")
def test_it_sees_each_start_of_a_function_and_no_other():
    subprocess.run([sys.executable, "-c", textwrap.dedent(PROGRAM)], check=True)
