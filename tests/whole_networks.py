"""Whole torch networks as users write them, for saving and exporting."""

import torch
from torch import nn
from torch.nn import functional as fn

import elman


class Net(nn.Module):
    """`function(self, x)` with these modules, on 3 numbers a step or on tokens."""

    def __init__(self, function, tokens=0, **modules):
        super().__init__()
        self.function, self.tokens = function, tokens
        for name, module in modules.items():
            setattr(self, name, module)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.running_mean.normal_(), module.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.function(self, x)

    def inputs(self, B, T):
        return torch.randint(self.tokens, (B, T)) if self.tokens else torch.randn(B, T, 3)


def gru(D=3, H=5, **options):
    return nn.GRU(D, H, batch_first=True, **options)


def lstm(D=3, H=5, **options):
    return nn.LSTM(D, H, batch_first=True, **options)


def tcn(m, x):
    x = x.transpose(1, 2)
    y = m.drop(m.norm(m.first(x)[:, :, :-4].contiguous()).relu_())
    y = m.second(fn.pad(y, (3, 0)))
    y += m.skip(x)
    return y


def residual(m, x):
    x = m.entry(x)
    for norm, rnn, mlp in zip(m.norms, m.rnns, m.mlps, strict=True):
        x = x + rnn(norm(x))[0]
        x = x + fn.glu(mlp(x))
    return x


def from_states(m, x):
    _, (h, c) = m.rnn(x, (m.h.expand(2, len(x), 5).contiguous(), torch.zeros(2, len(x), 5)))
    return m.head(torch.cat([h[-1], c[0]], 1)).squeeze(1)


def masked_mean(m, tokens):
    mask = (tokens != 0).unsqueeze(-1).float()
    y = m.rnn(torch.cat([m.words(tokens), fn.one_hot(tokens, 7)], -1))[0]
    return (y * mask).sum(1) / mask.sum(1).clamp(min=1)


def each_channel(m, x):
    B, T, C = x.shape
    y, (_, c) = m.rnn(x.permute(0, 2, 1).reshape(B * C, T, 1))
    return torch.cat([y[:, -1], c[0]], -1).view(B, C, -1)


def differences(m, x):
    change = x - torch.cat([x[:, :1], x[:, :-1]], 1)
    mean = x.cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None]
    return torch.cat([change, x - x[:, :1], fn.pad(x.diff(dim=1), (0, 0, 1, 0), value=2.0), mean], -1)


def tied():
    net = Net(
        lambda m, x: m.head(m.rnn(m.words(x) * 2)[0]).log_softmax(-1),
        tokens=7,
        words=nn.Embedding(7, 4),
        rnn=lstm(4, 6, proj_size=4),
        head=nn.Linear(4, 7),
    )
    net.head.weight = net.words.weight
    return net


def attention(m, x):
    y = m.rnn(x)[0]
    return torch.bmm(m.score(y).softmax(1).transpose(1, 2), y)[:, 0]


def both_ends(m, x):
    h = m.rnn(x.transpose(0, 1))[1]
    return m.head(torch.cat([h[-2], h[-1]], -1))


def scaled_by_its_own_statistics(m, x):
    mean, std = x.mean(1, keepdim=True), x.std(1, keepdim=True) + 0.1
    return m.rnn((x - mean) / std)[0][..., :3] * std + mean


def encoder_and_decoder(m, x):
    h = m.encoder(x)[1]
    return m.decoder(h[0].unsqueeze(1).repeat(1, x.shape[1], 1), h)[0]


CAUSAL = {
    "a TCN": lambda: Net(
        tcn,
        first=nn.Conv1d(3, 4, 3, padding=4, dilation=2),
        norm=nn.BatchNorm1d(4),
        drop=nn.Dropout(),
        second=nn.Conv1d(4, 4, 4, groups=4),
        skip=nn.Conv1d(3, 4, 1),
    ),
    "residual blocks": lambda: Net(
        residual,
        entry=nn.Linear(3, 4),
        norms=nn.ModuleList([nn.LayerNorm(4), nn.RMSNorm(4)]),
        rnns=nn.ModuleList(
            [elman.nn.GRU(4, 4, batch_first=True), elman.nn.Recurrent(elman.cells.mingru, 4, 4)]
        ),
        mlps=nn.ModuleList([nn.Linear(4, 8), nn.Linear(4, 8)]),
    ),
    "mean and max pooling": lambda: Net(
        lambda m, x: m.head(
            torch.cat([(y := m.rnn(x)[0]).mean(1), y.max(1).values, y.sum(1) / y.shape[1]], 1)
        ).softmax(1),
        rnn=gru(),
        head=nn.Linear(15, 2),
    ),
    "a convolution without padding": lambda: Net(
        lambda m, x: m.pool(
            m.rnn(m.conv(x.transpose(1, 2)).relu().transpose(1, 2))[0].transpose(1, 2)
        ).flatten(1),
        conv=nn.Conv1d(3, 6, 3, groups=3),
        rnn=gru(6),
        pool=nn.AdaptiveAvgPool1d(1),
    ),
    "learned and final states": lambda: Net(
        from_states, rnn=lstm(num_layers=2), h=nn.Parameter(torch.randn(2, 1, 5)), head=nn.Linear(10, 1)
    ),
    "a mask from the tokens": lambda: Net(masked_mean, tokens=7, words=nn.Embedding(7, 2), rnn=gru(9)),
    "statistics into a cell": lambda: Net(lambda m, x: m.cell(x.std(1), x[:, -1]), cell=nn.GRUCell(3, 3)),
    "tied embedding": tied,
    "each channel alone": lambda: Net(each_channel, rnn=lstm(1, 2)),
    "differences": lambda: Net(differences),
    "a Scan": lambda: Net(
        lambda m, x: (found := m.scan(x.tanh()))[0][:, -2:].flatten(1) + found[1][1].repeat(1, 2),
        scan=elman.nn.Scan(nn.LSTMCell(3, 4), (torch.ones(4), torch.zeros(4))),
    ),
}
LOOKING_AHEAD = {
    "bidirectional": lambda: Net(both_ends, rnn=nn.GRU(3, 5, 2, bidirectional=True), head=nn.Linear(10, 2)),
    "reverse": lambda: Net(lambda m, x: m.rnn(x.flip(1))[0].flip(1), rnn=gru()),
    "convolution": lambda: Net(
        lambda m, x: fn.max_pool1d(m.conv(x.transpose(1, 2)), 3, 1, 1).amax(2),
        conv=nn.Conv1d(3, 4, 5, padding="same"),
    ),
    "group_norm": lambda: Net(lambda m, x: m.norm(x.mT).mT, norm=nn.GroupNorm(1, 3)),
    "softmax": lambda: Net(attention, rnn=gru(), score=nn.Linear(5, 1)),
    "pooled over time": lambda: Net(scaled_by_its_own_statistics, rnn=gru()),
    "pooled over time: a decoder": lambda: Net(encoder_and_decoder, encoder=gru(), decoder=gru(5)),
}


def random_network(chance):
    """Blocks of 4 units, each on one or two earlier outputs, and perhaps pooling at the end."""
    blocks = [
        lambda: Net(lambda m, x: m.rnn(x)[0], rnn=chance.choice([gru, lstm])(4, 4)),
        lambda: Net(lambda m, x: m.rnn(x)[0], rnn=gru(4, 2, bidirectional=True)),
        lambda: Net(lambda m, x: m.conv(fn.pad(x.mT, (4, 0))).mT, conv=nn.Conv1d(4, 4, 3, dilation=2)),
        lambda: nn.Sequential(nn.Linear(4, 4), chance.choice([nn.ELU, nn.SiLU, nn.Softplus, nn.PReLU])()),
        lambda: nn.LayerNorm(4),
    ]
    modules = nn.ModuleList(chance.choice(blocks)() for _ in range(4))
    reads = [
        (chance.randrange(at + 1), chance.choice([torch.add, torch.mul, torch.maximum])) for at in range(4)
    ]
    pool = chance.choice([lambda y: y, lambda y: y[:, -1], lambda y: y.mean(1), lambda y: y.amin(1)])

    def forward(m, x):
        values = [m.entry(x)]
        for block, (other, join) in zip(m.blocks, reads, strict=True):
            values.append(join(block(values[-1]), values[other]))
        return pool(torch.cat([values[-1], values[1]], -1))

    return Net(forward, entry=nn.Linear(3, 4), blocks=modules)
