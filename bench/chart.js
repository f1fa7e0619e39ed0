// Draws docs/performance.svg from the figures of the last `npm run bench`.
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { RESULTS } from './report.js'

const resultOf = (part) => JSON.parse(readFileSync(join(RESULTS, `${part}.json`), 'utf8'))
const { large } = resultOf('files')
const FILES = {
  captureMs: 'First capture',
  seedMs: 'Seeded start',
  checkpointMs: 'Checkpoint by scan',
  storedBytes: 'Bytes stored for files',
}
const rows = [
  ...Object.entries(resultOf('sessions').ratios).map(([title, row]) => [
    title.replace(/, (p50 )?(ms|MiB)$/, ''),
    row['best peer'],
    row.sqlite,
    row.nats,
  ]),
  ...Object.entries(FILES).map(([figure, title]) => {
    const times = large[figure]
    const [peer] = ['git', 'restic'].filter((name) => times[name]).sort((a, b) => times[a] - times[b])
    return [title, peer, times[peer] / times.sqlite, times[peer] / times.nats]
  }),
]

const [WIDTH, LEFT, TOP, ROW] = [760, 260, 56, 34]
const COLOURS = ['#2563eb', '#d97706']
const most = Math.ceil(Math.max(...rows.flatMap((row) => row.slice(2))))
const x = (ratio) => Math.round(LEFT + (ratio / most) * (WIDTH - LEFT - 50))
const bottom = TOP + rows.length * ROW
const text = (left, top, words, more = '') => `<text x="${left}" y="${top}"${more}>${words}</text>`
const bar = (left, top, width, colour) => `<rect x="${left}" y="${top}" width="${width}" height="11" fill="${colour}"/>`

const parts = [
  `<rect width="100%" height="100%" fill="#fff"/>`,
  text(16, 24, 'Times better than the best peer, at equal durability', ' font-size="15" font-weight="600"'),
  ...['Embedded', 'JetStream'].map((name, n) => bar(550 + n * 100, 14, 11, COLOURS[n]) + text(566 + n * 100, 24, name)),
  ...[1, 2].map(
    (ratio) =>
      `<path d="M${x(ratio)} ${TOP - 8}V${bottom}" stroke="#9ca3af" stroke-dasharray="3 3"/>` +
      text(x(ratio), bottom + 16, `${ratio}x`, ' text-anchor="middle"'),
  ),
  ...rows.flatMap(([title, peer, ...ratios], index) => {
    const top = TOP + index * ROW
    return [
      text(LEFT - 10, top + 16, `${title} <tspan fill="#6b7280">vs ${peer}</tspan>`, ' text-anchor="end"'),
      ...ratios.map(
        (ratio, n) =>
          bar(LEFT, top + n * 13, x(ratio) - LEFT, COLOURS[n]) +
          text(x(ratio) + 5, top + n * 13 + 10, ratio.toFixed(1), ' font-size="11"'),
      ),
    ]
  }),
]
const style = 'font-family="sans-serif" font-size="12" fill="#111827"'
const open = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${bottom + 28}" ${style}>`
writeFileSync(join(import.meta.dirname, '../docs/performance.svg'), `${open}\n${parts.join('\n')}\n</svg>\n`)
