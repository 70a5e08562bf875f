"""Scripts in the styles of recipes for generative models. Their noise is in the dataset."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from e2e.python.programs.recipes import data, network, tick


def with_noise(width):
    """Samples, normal noise, and a uniform number for each."""
    generator = torch.Generator().manual_seed(7)
    noise, uniform = (
        torch.randn(90, width, generator=generator),
        torch.rand(90, generator=generator),
    )
    return TensorDataset(data().tensors[0], noise, uniform)


def gradient_penalty(distribute):
    """A critic with several backward calls, which is frozen for the generator's rarer pass."""
    critic, generator = network(6, 16, 1), network(3, 16, 6)
    critic[2].bias = None
    nn.utils.spectral_norm(critic[0])
    for_critic = torch.optim.Adam(critic.parameters(), lr=0.005, betas=(0.5, 0.9))
    for_generator = torch.optim.Adam(generator.parameters(), lr=0.005, betas=(0.5, 0.9))
    both = nn.ModuleDict({"critic": critic, "generator": generator})
    job = distribute(both, [for_critic, for_generator])
    one, fixed, previews, distances = torch.tensor(1.0), torch.eye(3), [], []
    for _ in range(4):
        for index, step in enumerate(job.steps(with_noise(3), 16)):
            critic.requires_grad_(True)
            critic.zero_grad()
            for real, noise, share in step:
                fake = generator(noise).detach()
                on_real = critic(real).mean()
                on_real.backward(-one)
                on_fake = critic(fake).mean()
                on_fake.backward(one)
                between = torch.lerp(real, fake, share[:, None]).requires_grad_()
                (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
                (10 * ((slope.norm(2, dim=1) - 1) ** 2).mean()).backward()
                job.log(distance=on_real - on_fake)
            for_critic.step()
            distances.append(step.logged["distance"])
            if index % 3 == 0:
                critic.requires_grad_(False)
                generator.zero_grad()
                for _, noise, _ in step:
                    critic(generator(noise)).mean().backward(-one)
                for_generator.step()
                with torch.no_grad():
                    previews.append(generator(fixed))
            tick(step)
    return both, [previews, distances]


class Autoencoder(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.encoder, self.decoder = network(6, 16, 4), network(2, 16, 6)
        self.beta, self.error = 0.0, error

    def forward(self, x, noise):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        rebuilt = self.decoder(mean + noise * (log_variance / 2).exp())
        self.divergence = -0.5 * torch.sum(1 + log_variance - mean**2 - log_variance.exp())
        return self.error(rebuilt, x) + self.beta * self.divergence


def annealed_vae(distribute, error=None):
    """A loss that is a sum over the batch, and a weight that the model has as an attribute."""
    model = Autoencoder(error or nn.MSELoss(reduction="sum"))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    job = distribute(model, optimizer)
    for step in job.steps(with_noise(2), 16, epochs=4):
        model.beta = min(1.0, model.beta + 0.04)
        optimizer.zero_grad()
        for x, noise, _ in step:
            model(x, noise).backward()
        optimizer.step()
        tick(step)
    return model, [model.beta]


def vae_summed_by_hand(distribute):
    """Both terms of the loss come from `Tensor.sum`."""
    return annealed_vae(distribute, lambda rebuilt, x: (rebuilt - x).pow(2).sum())


class Shadow:
    """An average in a dict, which is swapped into the model for sampling."""

    def __init__(self, model):
        self.model, self.backup = model, {}
        self.shadow = {name: p.data.clone() for name, p in model.named_parameters()}

    def update(self):
        for name, p in self.model.named_parameters():
            self.shadow[name] = 0.2 * p.data + 0.8 * self.shadow[name]

    def apply(self):
        for name, p in self.model.named_parameters():
            self.backup[name], p.data = p.data, self.shadow[name]

    def restore(self):
        for name, p in self.model.named_parameters():
            p.data = self.backup.pop(name)


def diffusion(distribute, is_endless=True):
    """An endless generator of steps that `next` draws from, and an average that is swapped in."""
    model = network(7, 16, 6)
    signal = torch.cumprod(1 - torch.linspace(0.01, 0.3, 10), 0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    average = Shadow(model)
    job = distribute(model, optimizer)

    def cycle():
        while True:
            yield from job.steps(with_noise(6), 16)

    steps = cycle() if is_endless else iter(job.steps(with_noise(6), 16, steps=26))
    done, samples = 0, []
    while done < 26:
        step = next(steps)
        for x, noise, time in step:
            kept = signal[(time * 10).long(), None]
            noisy = kept.sqrt() * x + (1 - kept).sqrt() * noise
            errors = F.mse_loss(
                model(torch.cat([noisy, time[:, None]], 1)), noise, reduction="none"
            )
            (errors.mean(1) * (kept / (1 - kept)).clamp(max=5).squeeze(1)).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        average.update()
        done += 1
        if done % 7 == 0:
            average.apply()
            with torch.no_grad():
                samples.append(model(torch.eye(7)))
            average.restore()
        tick(step)
    average.apply()
    return model, [samples]


def diffusion_of_known_length(distribute):
    """It draws by `next` from one loop that has all the steps."""
    return diffusion(distribute, is_endless=False)
