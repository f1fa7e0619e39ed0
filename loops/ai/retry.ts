import type { RetryOptions } from '../../index.js'
import type { AgentSettings } from './settings.js'

const MAX_RETRIES = 5
const MAX_DELAY = 60_000

/** What the SDK's `APICallError` and `GatewayError` have in common. */
interface CallError {
  isRetryable?: boolean
  statusCode?: number
  responseHeaders?: Record<string, string>
  cause?: CallError
}

/** An answer that began and did not end, or that took too long. The SDK itself never tries those again. */
export class BrokenAnswer extends Error {
  override name = 'BrokenAnswer'
}

function retryAfter({ responseHeaders, cause }: CallError): number | undefined {
  const headers = responseHeaders ?? cause?.responseHeaders ?? {}
  const given = headers['retry-after'] ?? ''
  const readings = [Number.parseFloat(headers['retry-after-ms'] ?? ''), Number(given || Number.NaN) * 1000]
  return [...readings, Math.max(0, Date.parse(given) - Date.now())].find((ms) => Number.isFinite(ms) && ms >= 0)
}

/** The step's own retries are used instead of the SDK's, because their count and their deadline survive a crash. */
export const retryOf = ({ maxRetries = MAX_RETRIES, retryDelay = 2000 }: AgentSettings): RetryOptions => ({
  attempts: maxRetries + 1,
  delay: retryDelay,
  maxDelay: Math.max(MAX_DELAY, retryDelay),
  when: (error) =>
    error instanceof BrokenAnswer ||
    ((error as CallError).isRetryable === true && (retryAfter(error as CallError) ?? true)),
})
