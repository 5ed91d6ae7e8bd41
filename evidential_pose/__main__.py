"""`python -m evidential_pose` is the `evidential-pose` command."""

from evidential_pose.cli.main import main

main()
