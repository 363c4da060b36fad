"""The command as an upgrade would leave it: no pickled message of this build reaches it. Workers import it too."""

from shardpress.cli import main
from shardpress.cluster import identity

identity.SOURCE_DIGEST = "0" * 64

if __name__ == "__main__":
    main()
