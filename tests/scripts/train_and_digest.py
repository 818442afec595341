"""The `glyphline` program, which also prints a digest of the trainer's last variables."""

import hashlib

from glyphline.stages.cli import main

from glyphline.learning.job import Job

new_trainer, fit, trainers = Job.trainer, Job.fit, []


def remembered(job, restarts):
    trainers.append(new_trainer(job, restarts))
    return trainers[-1]


def with_digest(job, *arguments):
    fitted = fit(job, *arguments)
    print(hashlib.sha256(b"".join(one.tobytes() for one in trainers[-1].values())).hexdigest())
    return fitted


Job.trainer, Job.fit = remembered, with_digest
main()
