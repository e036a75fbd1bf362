"""A Deep Agent at work in a mounted directory.

    python examples/agent.py                    # a scripted model: needs no API key
    python examples/agent.py --model PROVIDER:MODEL   # a real one, with its key in the environment

While it runs, ./workspace is an ordinary directory. What lands in /results/ is kept in
./results.db.
"""

import argparse
import sys

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

import deepmount
from scripted import ScriptedModel, call

TASK = (
    "Write a shell script in /tmp/ that prints the squares of 1 to 10, and run it. Make it go up "
    "to 5000, and find the square of 4321 in its output. Then have a subagent put the answer in "
    "/results/report.md."
)

SQUARES = """\
n=1
while [ $n -le 10 ]; do
  echo "$n^2 = $((n * n))"
  n=$((n + 1))
done
"""


def scripted_model() -> ScriptedModel:
    """Returns a model that does what a real one would do with TASK."""
    script = "/tmp/squares.sh"
    report = "# Squares\n\n4321^2 = 18671041\n"
    return ScriptedModel(
        [
            call("write", "write_file", file_path=script, content=SQUARES),
            call("run", "execute", command=f"sh {script} | tee /results/first.txt"),
            call("edit", "edit_file", file_path=script, old_string="10", new_string="5000"),
            # This output is too long for the context, so Deep Agents offloads it to a file.
            call("rerun", "execute", command=f"sh {script}"),
            call("search", "grep", pattern="4321^2", output_mode="content"),
            call("delegate", "task", subagent_type="general-purpose", description="Report it."),
            call("report", "write_file", file_path="/results/report.md", content=report),
            "I wrote the report.",
            "The square of 4321 is 18671041; see /results/report.md.",
        ]
    )


def run(model: str | BaseChatModel, backend: deepmount.Backend) -> list[BaseMessage]:
    agent = create_deep_agent(model=model, backend=backend)
    state = agent.invoke(
        {"messages": [{"role": "user", "content": TASK}]}, {"configurable": {"thread_id": "demo"}}
    )
    return list(state["messages"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a Deep Agent in ./workspace.")
    parser.add_argument("--model", help="PROVIDER:MODEL, instead of the scripted model")
    model = parser.parse_args().model or scripted_model()

    routes = {"/tmp/": "memory", "/results/": "bolt:results.db"}
    with deepmount.mount("workspace", routes=routes, execute="sandbox") as backend:
        print(run(model, backend)[-1].text)

        print("\nThe agent's steps:")
        for step in reversed(backend.log(thread="demo")):
            changed = " ".join(change["path"] for change in step.get("changes", []))
            print(f"  {step.get('tool', step['kind']):<11}{changed}".rstrip())

        print("\nworkspace/results/report.md, read as an ordinary file:")
        print((backend.path / "results/report.md").read_text())

        if sys.stdin.isatty():
            input("Look around ./workspace from another terminal. Enter unmounts it. ")


if __name__ == "__main__":
    main()
