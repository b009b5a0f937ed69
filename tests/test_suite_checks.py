from pathlib import Path


def test_a_leaked_task_or_socket_fails_its_test(pytester, monkeypatch):
    root = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", str(root.parent))
    pytester.makeconftest((root / "conftest.py").read_text())
    pytester.makepyfile("""
        import asyncio, socket
        kept = []
        async def test_task(): kept.append(asyncio.create_task(asyncio.sleep(9)))
        async def test_socket(): kept.append(socket.socket())
        async def test_clean(): await asyncio.sleep(9)
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(["*left tasks behind*", "*left a socket behind*"])
