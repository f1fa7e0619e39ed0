import { groupInto } from '../../async/iterables.js'
import { count, safe, safeLines } from '../../server/text.js'
import { paint, table } from '../output.js'
import { type Case, isFailure, type Report } from './cases.js'
import type { Difference } from './outcome.js'

const indent = (lines: readonly string[]) => lines.map((line) => `  ${line}`)
const pointOf = ({ when, append }: Case) => `${when} append ${append}`

const differenceLines = (found: readonly Difference[], first: string, second: string) =>
  found.flatMap(({ at, expected, actual }) => [
    safe(at),
    ...indent(
      table([
        [paint.dim(first), safe(expected)],
        [paint.dim(second), safe(actual)],
      ]),
    ),
  ])

/** The same fault usually shows at many kill points, so equal failures are listed once. */
function failureLines(cases: readonly Case[]): string[] {
  const points = new Map<string, string[]>()
  for (const failure of cases.filter(isFailure)) {
    const { error, reranRecorded, differences } = failure
    const lines = [...(error ? safeLines(error).split('\n') : []), ...reranRecorded.map(safe)]
    const fault = indent([...lines, ...differenceLines(differences, 'no crash', 'crashed')]).join('\n')
    groupInto(points, fault, pointOf(failure))
  }
  return [...points].flatMap(([fault, [first, ...others]]) => [
    paint.red(`Killed ${first}${others.length > 0 ? `, and at ${count(others.length, 'other point')}` : ''}:`),
    fault,
    '',
  ])
}

function stepLines(heading: string, steps: readonly string[]): string[] {
  return steps.length > 0 ? [heading, ...indent([...new Set(steps)].map(safe)), ''] : []
}

export function reportLines({ appends, error, unstable, cases }: Report): string[] {
  if (error) return [paint.red('The loop fails even with no crash:'), ...indent(safeLines(error).split('\n'))]
  if (unstable.length > 0) {
    return [
      paint.red('The loop differs from itself with no crash, so crashed runs have nothing to be compared with:'),
      ...indent(differenceLines(unstable, 'first run', 'second run')),
      '',
      'If a clock or a random number is meant to show there, export normalize(outcome) from the module, and have it',
      'remove that from outcome.outputs, outcome.memory or outcome.files.',
    ]
  }
  const counted = (...statuses: Case['status'][]) => cases.filter(({ status }) => statuses.includes(status)).length
  const [failed, once] = [counted('different', 'failed'), counted('once')]
  const kills = `${count(cases.length - counted('not_reached'), 'kill')} around ${count(appends, 'append')}`
  const aside = once > 0 ? `, except for ${once} in a once step` : ''
  return [
    ...failureLines(cases),
    ...stepLines(
      'These steps were cut off and ran twice. Whatever they do outside the workspace must bear repeating:',
      cases.flatMap(({ ranTwice }) => ranTwice),
    ),
    ...stepLines(
      'These once steps were cut off and threw StepOutcomeUnknownError, so those runs may end differently:',
      cases.flatMap(({ unknownOutcome }) => unknownOutcome),
    ),
    failed > 0
      ? `${paint.red('Failed')}: ${failed} of ${kills}.`
      : `${paint.green('Passed')}: ${kills} gave the same outputs, memory and files${aside}.`,
  ]
}
