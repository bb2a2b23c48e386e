"""Running a workflow whose prompts and conditions are shell code, which the stand-in carries out."""

from textwrap import dedent

# A condition holds if its code succeeds. A choice is what its code prints.
OBEDIENT = r"""
case $VRALPHY_PHASE in
  judge) if said=$(eval "${VRALPHY_TASK#Decide: }"); then yes=true; else yes=false; fi
    echo "{\"verdict\": $yes, \"choice\": \"$said\"}";;
  build) work; tick;;
  *) eval "$VRALPHY_TASK";;
esac"""


def prepare(repo, text, **config):
    repo.create(**config).write({"../flow.prose": dedent(text)})
    repo.engine(default=OBEDIENT)
    return "run", "../flow.prose"


def outputs(ran):
    [ended] = ran.events("workflow_ended")
    return ended["outputs"]


def run(repo, text, *args, **config):
    return outputs(repo.run(*prepare(repo, text, **config), *args, "--json"))


def titles(repo):
    return [call.partition(":")[2] for call in repo.calls]
