import { join } from 'node:path'

export const RESULTS = join(import.meta.dirname, '../.cache/bench')

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

const isFigure = (value) => typeof value !== 'object' || value === null || Array.isArray(value)
const show = (value) => {
  if (typeof value !== 'number') return Array.isArray(value) ? value.map(show).join(', ') : String(value ?? '')
  return value >= 100 ? Math.round(value).toLocaleString('en') : String(Number(value.toPrecision(3)))
}
const line = (cells) => `| ${cells.join(' | ')} |`

/** Plain figures as Markdown: a table wherever rows of figures are found, under the path that leads to them. */
export function toMarkdown(title, result) {
  const entries = Object.entries(result)
  const figures = entries.filter(([, value]) => isFigure(value))
  const groups = entries.filter(([, value]) => !isFigure(value) && Object.keys(value).length > 0)
  const rows = groups.filter(([, group]) => Object.values(group).every(isFigure))
  const columns = [...new Set(rows.flatMap(([, row]) => Object.keys(row)))]
  const table = [
    ['', ...columns],
    ['', ...columns].map(() => '---'),
    ...rows.map(([name, row]) => [name, ...columns.map((column) => show(row[column]))]),
  ]
  return [
    figures.length + rows.length > 0 && `### ${title}`,
    figures.map(([name, value]) => `- ${name}: ${show(value)}`).join('\n'),
    rows.length > 0 && table.map(line).join('\n'),
    ...groups.filter((group) => !rows.includes(group)).map(([name, group]) => toMarkdown(`${title} / ${name}`, group)),
  ]
    .filter(Boolean)
    .join('\n\n')
}
