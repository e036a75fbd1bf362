"""Three agents try to fix a failing test, each in a fork, and the fix that passes is merged.

python examples/best_of_three.py                          # scripted models: needs no API key
python examples/best_of_three.py --model PROVIDER:MODEL   # a real one, three times
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel

import deepmount
from scripted import ScriptedModel, call

CODE = """\
is_leap() {
  [ $(($1 % 4)) = 0 ]
}
"""

TEST = """\
. /leap.sh
for year in 1996 2000; do is_leap $year || { echo "$year is a leap year"; exit 1; }; done
for year in 1900 1997; do ! is_leap $year || { echo "$year is no leap year"; exit 1; }; done
echo passes
"""

RUN_TEST = "sh /test.sh"
TASK = f"`{RUN_TEST}` fails. Fix /leap.sh."

# What each scripted agent takes a leap year to be.
RULES = {
    "try-a": "[ $(($1 % 4)) = 0 ] && [ $(($1 % 100)) != 0 ]",
    "try-b": "[ $(($1 % 400)) = 0 ] || { [ $(($1 % 4)) = 0 ] && [ $(($1 % 100)) != 0 ]; }",
    "try-c": "[ $(($1 % 400)) = 0 ]",
}


def scripted_model(rule: str) -> ScriptedModel:
    change = {"old_string": "[ $(($1 % 4)) = 0 ]", "new_string": rule}
    return ScriptedModel(
        [
            call("test", "execute", command=RUN_TEST),
            call("fix", "edit_file", file_path="/leap.sh", **change),
            "Fixed it.",
        ]
    )


def attempt(fork: deepmount.Sandbox, model: str | BaseChatModel) -> deepmount.Execution:
    """Has an agent work in a fork, and returns the result of the test there."""
    agent = create_deep_agent(model=model, backend=fork)
    agent.invoke({"messages": [{"role": "user", "content": TASK}]})
    fork.write("/test.sh", TEST)  # an agent must not pass by changing the test
    return fork.execute(RUN_TEST)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep the best of three tries in ./workspace.")
    parser.add_argument("--model", help="PROVIDER:MODEL, instead of the scripted models")
    model = parser.parse_args().model

    with deepmount.mount("workspace", routes={"/": "memory"}, execute="sandbox") as backend:
        backend.write("/leap.sh", CODE)
        backend.write("/test.sh", TEST)
        print("before:", backend.execute(RUN_TEST).output.partition("\n")[0])

        with ExitStack() as stack, ThreadPoolExecutor() as pool:  # drops the forks that lose
            forks = [stack.enter_context(backend.fork(name)) for name in RULES]
            models = [model or scripted_model(rule) for rule in RULES.values()]
            results = dict(zip(forks, pool.map(attempt, forks, models), strict=True))
            for fork, result in results.items():
                print(f"{fork.fork_name}:", result.output.partition("\n")[0])
            passing = [fork for fork, result in results.items() if result.exit_code == 0]
            if not passing:
                sys.exit("No try passes, so nothing was merged.")
            best = min(passing, key=lambda fork: len(fork.diff(against="start")))
            print(f"\nMerging {best.fork_name}:\n{best.diff(against='start')}")
            best.merge()

        backend.delete_fork(str(best.fork_name))
        print("after:", backend.execute(RUN_TEST).output.partition("\n")[0])


if __name__ == "__main__":
    main()
