from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.registry import get_codec
from shardpress.version import __version__
