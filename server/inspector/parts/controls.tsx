import type { Labels } from 'belay/events'
import type { ComponentChildren } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { safe, statusOf, TROUBLES } from '../../text.js'
import { Icon, type IconName } from './icon.js'

const CONFIRMATION_MS = 1500

export const Badge = ({ tone, children }: { tone: string; children: ComponentChildren }) => (
  <span class={`badge ${tone}`}>{children}</span>
)

const TONES: Record<string, string> = { live: 'good', stopped: 'plain' }

export function StateBadge(session: { state: string; crashed: boolean; parked: boolean }) {
  const status = statusOf(session)
  return <Badge tone={TROUBLES.includes(status) ? 'bad' : (TONES[status] ?? 'busy')}>{status}</Badge>
}

export const LabelList = ({ labels }: { labels: Labels }) =>
  Object.entries(labels).map(([name, value]) => (
    <span key={name} class="label" title={safe(`${name}=${value}`)}>
      <span class="dim">{safe(name)}</span> {safe(value)}
    </span>
  ))

type ChoiceProps<T> = { label: string; options: readonly T[]; chosen: T; choose: (option: T) => void; look?: string }

/** Plain buttons and not ARIA tabs, which would take the arrow keys from the scrubber. */
export function Choice<T extends string>({ label, options, chosen, choose, look = 'tabs' }: ChoiceProps<T>) {
  return (
    <div class={look} role="group" aria-label={label}>
      {options.map((option) => (
        <button key={option} type="button" aria-pressed={option === chosen} onClick={() => choose(option)}>
          {option.charAt(0).toUpperCase() + option.slice(1)}
        </button>
      ))}
    </div>
  )
}

type CopyProps = { icon: IconName; name: string; what: string; text: string }

export function Copy({ icon, name, what, text }: CopyProps) {
  const [copied, setCopied] = useState<string>()
  useEffect(() => {
    const timer = setTimeout(setCopied, CONFIRMATION_MS)
    return () => clearTimeout(timer)
  }, [copied])
  async function copy() {
    try {
      await navigator.clipboard.writeText(text)
      setCopied(text)
    } catch {
      // Only a page on loopback or HTTPS has a clipboard.
      prompt(`Copy ${what}:`, text)
    }
  }
  return (
    <button
      type="button"
      class="quiet"
      aria-label={`${name}: copy ${what}`}
      title={`Copy ${text}`}
      onClick={() => void copy()}
    >
      <Icon name={copied ? 'done' : icon} tone={copied && 'good'} />
      <span aria-live="polite">{copied ? 'Copied' : name}</span>
    </button>
  )
}

export const Section = ({
  title,
  aside,
  children,
}: {
  title: string
  aside?: ComponentChildren
  children: ComponentChildren
}) => (
  <section class="section" aria-label={title}>
    <header>
      <h3>{title}</h3>
      {aside}
    </header>
    {children}
  </section>
)

/** Names and values, less those that have no value. */
export const Facts = ({ of }: { of: Record<string, ComponentChildren> }) => (
  <dl class="facts">
    {Object.entries(of).map(
      ([name, value]) =>
        value !== undefined &&
        value !== false && (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ),
    )}
  </dl>
)

export const More = ({ onClick, children }: { onClick: () => void; children: ComponentChildren }) => (
  <button type="button" class="more" onClick={onClick}>
    {children}
  </button>
)
