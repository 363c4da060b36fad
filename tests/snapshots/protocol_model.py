"""The writing protocol of docs/format.md as a state machine, with every order of its jobs' steps.

A crash needs no step of its own: a job that is never scheduled again has crashed, so the rules are checked in every
state. Replacing the root is one conditional step. A shard is a batch with the pieces that it holds.
"""

from typing import NamedTuple


class Root(NamedTuple):
    generation: int
    snapshots: frozenset  # of (name, pieces)
    shards: frozenset  # of (batch, pieces)
    closed: frozenset = frozenset()
    garbage: frozenset = frozenset()
    marker: tuple | None = None  # of the job that committed it


class Disk(NamedTuple):
    root: Root
    files: frozenset
    markers: frozenset = frozenset()  # of (batch, job)


class Job(NamedTuple):
    name: str
    stores: str = ""  # the pieces of its snapshot
    forgets: str = ""
    tag: str = ""  # jobs with one tag and generation share their files, as a rerun does
    step: str = "begin"
    batch: tuple | None = None
    base: Root | None = None
    own: frozenset = frozenset()
    replaces: frozenset = frozenset()
    markers: frozenset = frozenset()
    new: Root | None = None

    @property
    def marker(self):
        return self.batch, self.name


def pieces_in(pairs):
    return {piece for _, pieces in pairs for piece in pieces}


class Protocol:
    """Each method is one step, and yields the disk and the job after it. `without` leaves a guard out."""

    def __init__(self, without=None, *, misjudges=True, dead=(), refuses_deletes=False):
        self.without, self.misjudges, self.dead, self.refuses_deletes = without, misjudges, dead, refuses_deletes

    def has(self, guard):
        return guard != self.without

    def begin(self, disk, job):
        yield disk, job._replace(step="mark", base=disk.root, batch=(disk.root.generation + 1, job.tag or job.name))

    def mark(self, disk, job):
        yield disk._replace(markers=disk.markers | {job.marker}), job._replace(step="look_again")

    def look_again(self, disk, job):
        if job.tag and disk.root != job.base and self.has("second look"):
            renamed = job._replace(step="mark", tag="", batch=(job.batch[0], job.name))
            yield disk._replace(markers=disk.markers - {job.marker}), renamed
        else:
            yield disk, job._replace(step="write")

    def write(self, disk, job):
        """Store the pieces that the base lacks, or rewrite the shards that have dead ones."""
        if job.forgets:
            live = pieces_in(pair for pair in job.base.snapshots if pair[0] != job.forgets)
            replaces = frozenset(shard for shard in job.base.shards if not live.issuperset(shard[1]))
            wanted = ["".join(filter(live.__contains__, pieces)) for _, pieces in replaces]
        else:
            replaces, wanted = frozenset(), ["".join(sorted(set(job.stores) - pieces_in(job.base.shards)))]
        own = frozenset((job.batch, pieces) for pieces in wanted if pieces)
        yield disk._replace(files=disk.files | own), job._replace(step="read", own=own, replaces=replaces)

    def read(self, disk, job):
        yield disk, job._replace(step="list", base=disk.root, new=None)

    def list(self, disk, job):
        is_fenced = job.marker not in disk.markers and self.has("own marker")
        if is_fenced or (job.batch in job.base.closed and self.has("closed batches")):
            yield disk, Job(job.name, step="refused")
        else:
            yield disk, job._replace(step="sweep", markers=disk.markers)

    def sweep(self, disk, job):
        """Finish the clean-up of the job before. If the storage refuses that, the job goes on."""
        if self.refuses_deletes:
            yield disk, job._replace(step="build")
        garbage = job.base.garbage if job.base.marker in job.markers else frozenset()
        markers = disk.markers - {marker for marker in job.markers if marker[0] in job.base.closed - {job.batch}}
        yield Disk(disk.root, disk.files - garbage, markers), job._replace(step="build")

    def build(self, disk, job):
        base = job.base
        snapshots = frozenset(pair for pair in base.snapshots if pair[0] != job.forgets)
        snapshots |= {(job.name, job.stores)} if job.stores else set()
        shards = base.shards - job.replaces | job.own
        is_checked = self.has("dead pieces" if job.forgets else "held pieces")
        if not snapshots or not job.own <= disk.files:
            yield disk, Job(job.name, step="refused")
        elif is_checked and not (job.replaces <= base.shards and pieces_in(snapshots) <= pieces_in(shards)):
            yield disk, job._replace(step="write")
        else:
            marked = {batch for batch, _ in job.markers}
            others = marked - base.closed - {job.batch}
            dead = others - {batch for batch, name in job.markers if name not in self.dead}
            for stopped in {frozenset(dead), frozenset(others if self.misjudges else dead)}:
                closing = stopped | {job.batch}
                kept = shards if self.has("named files") else job.own
                garbage = {file for file in disk.files if file[0] in closing} - kept | job.replaces
                closed = closing | (base.closed & marked if self.has("closed while marked") else set())
                new = Root(base.generation + 1, snapshots, shards, closed, frozenset(garbage), job.marker)
                yield disk, job._replace(step="swap", new=new)

    def swap(self, disk, job):
        if disk.root == job.base:
            yield disk._replace(root=job.new), Job(job.name, step="delete", new=job.new, markers=job.markers)
        else:
            yield disk, job._replace(step="read", base=None, markers=frozenset(), new=None)

    def delete(self, disk, job):
        yield disk._replace(files=disk.files - job.new.garbage), job._replace(step="unmark")

    def unmark(self, disk, job):
        done = {marker for marker in job.markers if marker[0] in job.new.closed}
        for marker in done & disk.markers:
            yield disk._replace(markers=disk.markers - {marker}), job
        if not done & disk.markers:
            yield disk, Job(job.name, step="landed")

    def states(self, disk, jobs):
        seen, waiting = set(), [(disk, tuple(jobs))]
        while waiting:
            yield (state := waiting.pop())
            disk, jobs = state
            for number, job in enumerate(jobs):
                for next_disk, next_job in getattr(self, job.step, lambda *_: ())(disk, job):
                    if (following := (next_disk, (*jobs[:number], next_job, *jobs[number + 1 :]))) not in seen:
                        seen.add(following)
                        waiting.append(following)


def is_whole(disk):
    root = disk.root
    return root.snapshots and root.shards <= disk.files and pieces_in(root.snapshots) <= pieces_in(root.shards)


def dataset(**snapshots):
    """Each snapshot has a shard with the pieces that those before it lack."""
    shards = set()
    for name, pieces in snapshots.items():
        shards.add(((0, name), "".join(sorted(set(pieces) - pieces_in(shards)))))
    return Disk(Root(1, frozenset(snapshots.items()), frozenset(shards)), frozenset(shards))
