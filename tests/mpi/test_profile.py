"""`prepost mpi --profile`."""

import re
from xml.etree import ElementTree

from hangs import command
from jobs import ALL, on, run, succeed


def profile(stack, page, budget):
    words = command(stack, name="lopsided", options=["--profile", page])
    return succeed([f"PREPOST_BUDGET={budget}" if "BUDGET" in it else it for it in words]).stderr


@on(["ompi+prepost", "mpich+prepost"], ALL)
def test_a_profile_has_who_sent_what_and_who_was_waited_for(stack, tmp_path):
    table = profile(stack, tmp_path / "job.html", "32MiB")
    rows = [re.split(r"  +", line.strip()) for line in table.splitlines()]
    most, second = (dict(zip(rows[0], row, strict=True)) for row in rows[1:3])
    assert (most["FROM"], most["TO"], most["RENDEZVOUS"]) == ("3", "2", "50")
    assert re.fullmatch(r"5[0-4]\.\d\d MiB", most["BYTES"])
    assert (second["FROM"], second["TO"]) == ("0", "1")
    assert 2001 <= int(second["EAGER"]) + int(second["RENDEZVOUS"]) < 2020
    assert re.search(r"longest, .* s, for rank 2\.", table), table
    assert "would have helped" not in table

    page = (tmp_path / "job.html").read_text()
    assert not re.search(r"src=|href=|url\(|<script", page)
    sent, waited = ElementTree.fromstring(page).iter("svg")
    darkest = [max(it, key=lambda square: float(square.get("opacity"))) for it in (sent, waited)]
    assert darkest[0].findtext("title").startswith("rank 3 sent to rank 2: 5")
    assert darkest[1].get("x") == "2"


@on(["ompi+prepost", "mpich+prepost"], ALL)
def test_a_profile_names_the_setting_that_would_have_helped(stack, tmp_path):
    table = profile(stack, tmp_path / "job.html", "256KiB")
    assert "A larger PREPOST_BUDGET would have helped: senders waited for room at rank 1." in table


@on(["ompi4+prepost"])
def test_a_page_that_cannot_be_written_is_refused_before_the_job(stack, tmp_path):
    result = run(command(stack, name="lopsided", options=["--profile", tmp_path / "no/job.html"]))
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot write" in result.stderr
