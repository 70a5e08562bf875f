"""One-device scripts in which only the DataLoader has made way for `job.batches`."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from e2e.python.programs.recipes import data, network
from e2e.python.programs.styles_running import tick_of


def tutorial(distribute, class_weights=None):
    """Distillation with a printed running loss, and a schedule that moves after each epoch."""
    student, teacher = network(), network(6, 32, 3).eval()
    optimizer = torch.optim.Adadelta(student.parameters(), lr=1.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)
    job = distribute(student, optimizer)
    for epoch in range(4):
        student.train()
        running = 0.0
        for index, (x, y) in enumerate(job.batches(data(), 16)):
            optimizer.zero_grad()
            logits = student(x)
            with torch.no_grad():
                soft = F.softmax(teacher(x) / 2, 1)
            loss = 2 * F.kl_div(F.log_softmax(logits / 2, 1), soft, reduction="batchmean")
            loss += 0.5 * F.cross_entropy(logits, y, weight=class_weights)
            loss.backward()
            optimizer.step()
            running += loss.item()
            if index % 3 == 2:
                print(epoch, index, running / 3)
                running = 0.0
            tick_of(job)
        student.eval()
        schedule.step()
    return student, [schedule.get_last_lr()]


def tutorial_with_class_weights(distribute):
    """One term is divided by the samples, and the other by the sum of their classes' weights."""
    return tutorial(distribute, torch.tensor([1.0, 2.0, 4.0]))


def warm_up_by_hand(distribute):
    """A counter in the body sets the weight of a term of the loss."""
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    job = distribute(model, optimizer)
    global_step = 0
    for _ in range(4):
        for x, y in job.batches(data(), 16):
            global_step += 1
            logits = model(x)
            loss = F.cross_entropy(logits, y) + min(1, global_step / 20) * logits.pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            tick_of(job)
    return model, []


def mean_teacher(distribute):
    """The teacher follows the student in the body."""
    student = network()
    teacher = copy.deepcopy(student)
    for parameter in teacher.parameters():
        parameter.detach_()
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9, nesterov=True)
    job = distribute(student, optimizer)
    for x, y in job.batches(data(), 16, epochs=4):
        logits = student(x)
        loss = F.cross_entropy(logits, y) + F.mse_loss(logits.softmax(1), teacher(x).softmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for own, taught in zip(teacher.parameters(), student.parameters(), strict=True):
            own.data.mul_(0.9).add_(taught.data, alpha=0.1)
        tick_of(job)
    return student, [teacher.state_dict()]


def accumulation(distribute):
    """It clips and steps after every second batch."""
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    job = distribute(model, optimizer)
    for index, (x, y) in enumerate(job.batches(data(), 16, epochs=4)):
        (F.cross_entropy(model(x), y) / 2).backward()
        if (index + 1) % 2 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        tick_of(job)
    return model, []
