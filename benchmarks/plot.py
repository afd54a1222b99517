"""Groups of horizontal bars, as SVG."""

from statistics import median

_WIDTH, _LEFT, _ROW = 720, 200, 22
_COLOURS = {"condor-mpi": "#0b6fb8", "openmpiscript": "#d9822b", "floor": "#a8b0b8"}


def bars(title, groups):
    """`groups` maps a label to named samples of seconds. A line spans each one's range."""
    scale = (_WIDTH - _LEFT - 70) / max(max(map(max, group.values())) for group in groups.values())
    parts, y = [f'<text x="16" y="26" font-weight="bold">{title}</text>'], 44
    for label, group in groups.items():
        parts.append(f'<text x="16" y="{y + 14}" font-weight="bold">{label}</text>')
        for name, values in group.items():
            least, middle, most = (round(f(values) * scale, 1) for f in (min, median, max))
            parts += [
                f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
                f'<rect x="{_LEFT}" y="{y}" width="{middle}" height="18" fill="{_COLOURS[name]}"/>',
                f'<path d="M{_LEFT + least:g} {y + 9}H{_LEFT + most:g}" stroke="#222"/>',
                f'<text x="{_LEFT + most + 6:g}" y="{y + 14}">{median(values):.2f} s</text>',
            ]
            y += _ROW
        y += 14
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
