import type { Phase, SessionState } from 'belay/events'
import { formatDuration } from '../../text.js'

const [WIDTH, HEIGHT] = [98, 24]

/** The top left corner of each state of the session machine. */
const PLACES: Record<Phase | 'refused', [x: number, y: number]> = {
  resolvingOptions: [10, 1],
  allocating: [126, 1],
  materializing: [242, 1],
  checkpointing: [358, 1],
  refused: [10, 55],
  unwinding: [126, 55],
  live: [242, 55],
  startingLoop: [358, 55],
  stopped: [10, 103],
  failed: [126, 103],
}
const FINAL = ['refused', 'stopped', 'failed']

const ARROWS = [
  'M108 13h17',
  'M224 13h17',
  'M340 13h17',
  'M420 25v29',
  'M358 67h-17',
  'M242 67h-17',
  'M59 25v29',
  'M175 25v29',
  'M175 79v23',
  'M150 79v6q0 5-5 5H64q-5 0-5 5v7',
]
/** Every state of a start can give up, along one line that leads to `unwinding`. */
const GIVING_UP = 'M394 25v10q0 5-5 5H180q-5 0-5 5M291 25v10q0 5-5 5M394 55V45q0-5-5-5'
const RESUMING = 'M10 115H6q-5 0-5-5V18q0-5 5-5h3'

export function Statechart({ state, lifecycle }: SessionState) {
  const spent = new Map(
    lifecycle.map(({ state, at }, index) => [state as string, (lifecycle[index + 1]?.at ?? NaN) - at]),
  )
  return (
    <svg class="statechart" viewBox="0 0 457 128" role="group" aria-label="Statechart">
      <marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" orient="auto">
        <path d="M0 0l6 3-6 3z" />
      </marker>
      {ARROWS.map((d) => (
        <path key={d} d={d} marker-end="url(#head)" />
      ))}
      <path d={GIVING_UP} />
      <path d={RESUMING} marker-end="url(#head)" stroke-dasharray="3 3" />
      {Object.entries(PLACES).map(([name, [x, y]]) => {
        const ms = spent.get(name)
        return (
          <g
            key={name}
            class={ms === undefined ? name : `${name} passed`}
            role="img"
            aria-label={name}
            aria-current={name === state}
          >
            <title>{Number.isFinite(ms) ? `${name}: ${formatDuration(ms as number)}` : name}</title>
            <rect x={x} y={y} width={WIDTH} height={HEIGHT} rx={FINAL.includes(name) ? HEIGHT / 2 : 5} />
            <text x={x + WIDTH / 2} y={y + HEIGHT / 2}>
              {name}
            </text>
          </g>
        )
      })}
    </svg>
  )
}
