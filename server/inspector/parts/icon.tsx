const RING = 'M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5'

const PATHS = {
  done: 'M3.5 8.5l3 3 6-7',
  failed: 'M4.5 4.5l7 7m0-7l-7 7',
  running: 'M8 2.5a5.5 5.5 0 1 1-5.5 5.5',
  ask: `${RING}M6.2 6.4a1.8 1.8 0 1 1 2.6 1.6c-.5.3-.8.5-.8 1.1M8 11.3v.1`,
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  alert: `${RING}M8 5v3.5M8 11v.1`,
  bolt: 'M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z',
  dot: 'M8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2',
  file: 'M9 1.75H3.75v12.5h8.5V5zM9 1.75V5h3.25',
  link: 'M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1',
  fork: 'M4.5 2v12M4.5 10.5c0-3 7-1.5 7-5.5V2',
  rewind: 'M2.5 3v3.5H6M2.8 6.5a5.5 5.5 0 1 1 .2 3.7',
  stop: 'M4.75 4.75h6.5v6.5h-6.5z',
  left: 'M10 3.5L5.5 8l4.5 4.5',
  right: 'M6 3.5L10.5 8 6 12.5',
  down: 'M3.5 6L8 10.5 12.5 6',
  first: 'M4 3.5v9M12 3.5L7.5 8l4.5 4.5',
  theme: `${RING}M8 1.75v12.5M8 5.5L11 2.6M8 9.5l5.2-5M8 13.5l6.2-6`,
  key: 'M7.5 8.5L14 2m-2.5 2.5l2 2M5 7.5a3.25 3.25 0 1 0 0 6.5 3.25 3.25 0 0 0 0-6.5',
  list: 'M2.5 4h11M2.5 8h11M2.5 12h7',
}

export type IconName = keyof typeof PATHS

/** Without a label, it only adorns the text beside it. */
export const Icon = ({ name, label, tone }: { name: IconName; label?: string; tone?: string }) => (
  <svg class={`icon ${name} ${tone ?? ''}`} viewBox="0 0 16 16" role="img" aria-label={label} aria-hidden={!label}>
    {label && <title>{label}</title>}
    <path d={PATHS[name]} />
  </svg>
)
