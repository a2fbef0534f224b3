import re
import shutil

import pytest

from tests.packaging.commands import ROOT, run


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("page", ["docs/ci.md", "docs/tutorial.md"])
def test_the_documented_workflow_uses_the_action_correctly(tmp_path, page):
    """actionlint reads an action's file only when a workflow uses it by a local path."""
    documented = re.search(r"```yaml\n(on: .*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    local = re.sub(r"uses: \S+/kernelyard@\S+", "uses: ./", documented)
    shutil.copy(ROOT / "action.yml", tmp_path)
    run("git", "init", cwd=tmp_path)
    workflow = tmp_path / ".github/workflows/gate.yml"
    workflow.parent.mkdir(parents=True)

    workflow.write_text(local)
    run("actionlint", cwd=tmp_path)
    workflow.write_text(local.replace("server:", "sever:"))
    assert 'input "sever" is not defined' in run("actionlint", cwd=tmp_path, check=False).stdout
